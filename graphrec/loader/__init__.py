"""Samplers: from a dataset to `GraphBatch`es."""
