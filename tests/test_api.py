import numpy as np
import pandas as pd

import graphrec


def test_train_from_run_object_with_several_labels_continues_it():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers([5, 7, 2, 2], size=(400, 4)), columns=["color", "size", "click", "buy"])
    run = graphrec.train(table[:200], labels="click,buy", model="lr", epochs=1)
    continued = graphrec.train(table[200:], from_run=run, epochs=1)
    assert (continued.name, continued.dataset.schema.labels) == ("lr", ["click", "buy"])
