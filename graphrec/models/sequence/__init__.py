"""Next-item prediction."""

from graphrec.models.base import Model
from graphrec.models.sequence.baselines import EASE, ItemKNN, Popularity, UserFrequency
from graphrec.models.sequence.caser import Caser
from graphrec.models.sequence.fcan import FCAN
from graphrec.models.sequence.marank import MARank
from graphrec.models.sequence.sasrec import SASRec
from graphrec.models.sequence.tisasrec import TiSASRec

MODELS: dict[str, type[Model]] = {
    "fcan": FCAN,
    "sasrec": SASRec,
    "popularity": Popularity,
    "user-frequency": UserFrequency,
    "item-knn": ItemKNN,
    "ease": EASE,
    "tisasrec": TiSASRec,
    "caser": Caser,
    "marank": MARank,
}
