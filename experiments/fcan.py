"""The experiments of the FCAN paper, with its 100 sampled negatives beside the whole catalog."""

from experiments.study import Paper

PAPER = Paper(
    "fcan",
    baselines=["popularity", "caser", "marank", "sasrec", "tisasrec"],
    ablations={"without attribute attention": {"crossing": False}},
    studies={"dim": [10, 30, 50]},
    shared={"sampled_metrics": True},
)

if __name__ == "__main__":
    PAPER.main()
