"""Interest prediction."""

from graphrec.models.base import Model
from graphrec.models.interest.baselines import CNN, GCForest, ItemKNN, LastCluster, RandomForest, UserCF
from graphrec.models.interest.interest_forest import InterestForest

MODELS: dict[str, type[Model]] = {
    "interest-forest": InterestForest,
    "last-cluster": LastCluster,
    "random-forest": RandomForest,
    "gcforest": GCForest,
    "cnn": CNN,
    "usercf": UserCF,
    "item-knn": ItemKNN,
}
