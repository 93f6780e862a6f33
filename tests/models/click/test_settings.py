import pandas as pd
import pytest

import graphrec
from graphrec.errors import InputError
from graphrec.models import MODELS
from graphrec.training.config import ModelSpec


@pytest.fixture(scope="module")
def dataset():
    table = pd.DataFrame({"x": list("abc") * 4, "slot": [1, 2] * 6, "label": [0, 0, 1, 1] * 3})
    return graphrec.build(table, position="slot")


@pytest.mark.parametrize("settings", [{"tally": True}, {"neighbours": 16}])
def test_resolve_config_with_a_setting_that_cannot_apply_raises(dataset, settings):
    with pytest.raises(InputError, match=f"`{next(iter(settings))}"):
        ModelSpec.resolve("edgeselect").resolve_config(dataset, None, settings)


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if model.task == "ctr"])
def test_resolve_config_with_its_own_result_accepts_it(dataset, name):
    config = (spec := ModelSpec.resolve(name)).resolve_config(dataset, None, {})
    assert spec.resolve_config(dataset, None, config.to_settings() | {"exclude_seen": None}) == config
