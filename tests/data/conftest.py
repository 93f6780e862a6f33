import numpy as np
import pandas as pd
import pytest

from graphrec.data.build import build_dataset
from graphrec.data.config import DataConfig


@pytest.fixture
def write(tmp_path_factory):
    def write(text):
        path = tmp_path_factory.mktemp("table") / "t.csv"
        path.write_text(text, encoding="utf-8", newline="")
        return path

    return write


@pytest.fixture
def build(tmp_path_factory, write):
    """Build a dataset from CSV text or any other source. By default every row is a training row."""

    def build(source, base=None, hold_out=False, **options):
        source = write(source) if isinstance(source, str) else source
        directory = tmp_path_factory.mktemp("dataset")
        return build_dataset(source, DataConfig(**options), directory, base=base, hold_out=hold_out)

    return build


@pytest.fixture
def log():
    """200 click rows with random labels."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "user": rng.integers(0, 12, 200),
            "item": rng.integers(0, 30, 200),
            "time": 1_700_000_000 + 600 * np.arange(200),
            "price": rng.random(200),
            "city": rng.choice(["A", "B", "C", ""], 200),
            "tags": rng.choice(["a|b", "b|c", "d"], 200),
            "label": rng.integers(0, 2, 200),
        }
    )
