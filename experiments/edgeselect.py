"""The experiments of the edge-selection paper."""

from experiments.study import Paper

PAPER = Paper(
    "edgeselect",
    baselines=["lr", "fm", "afm", "nfm", "deepcrossing", "dcnv2", "xdeepfm", "fignn"],
    ablations={
        "without edge selection": {"selection": False},
        "without similarity attention": {"similarity": False},
        "without both": {"selection": False, "similarity": False},
    },
    studies={"dim": [8, 16, 32], "layers": [1, 2, 3, 4], "threshold": [0.0, 0.01, 0.03, 0.1]},
)

if __name__ == "__main__":
    PAPER.main()
