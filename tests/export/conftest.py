import numpy as np
import pandas as pd
import pytest

import graphrec


@pytest.fixture(scope="session")
def clicks():
    """Events whose label follows the pair of user and item, and the options that add their items' table."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"user": np.arange(600) % 10, "item": rng.integers(20, size=600), "step": np.arange(600)})
    label = (table["user"] + table["item"] + (rng.random(600) < 0.1)) % 2
    table = table.assign(device=rng.choice(["phone", "laptop"], 600), label=label)
    items = pd.DataFrame({"item": range(20), "tags": ["a|b|c", "c"] * 10})
    return table, {"items": items, "time": "step"}


@pytest.fixture(scope="session")
def dataset(clicks):
    return graphrec.build(clicks[0], **clicks[1])


@pytest.fixture(scope="session")
def run(dataset):
    """An ensemble with a history, in which pruning has left one field without edges."""
    run = graphrec.train(dataset, epochs=1, dim=4, members=2, history=4, prune_from=0)
    pairs, device = run.model.get_kept_mask(), run.model.node_names.index("device")
    pairs[device] = pairs[:, device] = False
    run.model.set_edge_mask(pairs)
    return run
