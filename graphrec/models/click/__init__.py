"""Click prediction."""

from graphrec.models.base import Model
from graphrec.models.click.afm import AFM
from graphrec.models.click.dcnv2 import DCNv2
from graphrec.models.click.deepcrossing import DeepCrossing
from graphrec.models.click.edgeselect import EdgeSelect
from graphrec.models.click.fignn import FiGNN
from graphrec.models.click.fm import FM
from graphrec.models.click.lr import LR
from graphrec.models.click.nfm import NFM
from graphrec.models.click.wemaps import WeMaps
from graphrec.models.click.widedeep import WideDeep
from graphrec.models.click.xdeepfm import XDeepFM

MODELS: dict[str, type[Model]] = {
    "edgeselect": EdgeSelect,
    "wemaps": WeMaps,
    "fignn": FiGNN,
    "lr": LR,
    "fm": FM,
    "afm": AFM,
    "nfm": NFM,
    "widedeep": WideDeep,
    "deepcrossing": DeepCrossing,
    "dcnv2": DCNv2,
    "xdeepfm": XDeepFM,
}
