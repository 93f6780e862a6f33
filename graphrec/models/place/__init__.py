"""Next-place prediction."""

from graphrec.models.base import Model
from graphrec.models.place.distance2pre import Distance2Pre
from graphrec.models.place.fpmc import FPMC
from graphrec.models.place.prme import PRMEG
from graphrec.models.place.stam import STAM
from graphrec.models.place.visit_count import VisitCount

MODELS: dict[str, type[Model]] = {
    "stam": STAM,
    "visit-count": VisitCount,
    "fpmc": FPMC,
    "prme-g": PRMEG,
    "distance2pre": Distance2Pre,
}
