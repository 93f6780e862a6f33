"""The experiments of the interest-forest paper."""

from experiments.study import Paper

PAPER = Paper(
    "interest-forest",
    baselines=["last-cluster", "random-forest", "cnn", "gcforest", "usercf"],
    ablations={
        "one-hot vectors": {"vectors": "one-hot"},
        "random vectors": {"vectors": "random"},
        "without importance": {"importance": False},
        "without dwell": {"dwell": False},
    },
    studies={"clusters": [2, 10, 50, 100, 150]},
)

if __name__ == "__main__":
    PAPER.main()
