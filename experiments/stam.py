"""The experiments of the spatio-temporal attention paper. Add `--set target=category` for its own target."""

from experiments.study import Paper

PAPER = Paper(
    "stam",
    baselines=["visit-count", "fpmc", "prme-g", "distance2pre"],
    ablations={
        "without time gaps": {"time_gaps": False},
        "without distances": {"distances": False},
        "without both": {"time_gaps": False, "distances": False},
    },
    studies={"dim": [10, 30, 50]},
)

if __name__ == "__main__":
    PAPER.main()
