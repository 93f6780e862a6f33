"""The experiments of the WeMaps paper. Its ablations need histories, so give a user, an item and a time."""

from experiments.study import Paper

PAPER = Paper(
    "wemaps",
    baselines=["widedeep", "deepcrossing", "nfm", "afm"],
    ablations={"A: without history": {"history": 0}, "B: without interaction": {"interaction": False}},
    studies={"heads": [1, 2, 4, 8]},
)

if __name__ == "__main__":
    PAPER.main()
