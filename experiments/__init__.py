"""The papers' experiments and the benchmarks. Run each from a clone, as `python -m experiments.NAME`."""
