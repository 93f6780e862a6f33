import numpy as np
import pandas as pd
import pytest

import graphrec
from graphrec.demo import example


def test_embeddings_click_model_concatenates_id_and_attributes(run):
    items = run.embeddings("item").set_index("item")
    assert items.shape == (20, 16) and run.embeddings("user").shape == (10, 9)
    assert items.loc["0"][8:].tolist() == items.loc["2"][8:].tolist() != items.loc["1"][8:].tolist()  # the tags
    assert items.loc["0"][:8].tolist() != items.loc["2"][:8].tolist()


def test_embeddings_next_item_products_equal_scores():
    generated = example("next-item", rows=600)
    run = graphrec.train(generated.table, **generated.options, epochs=1, dim=8, transitions=False, neighbors=0)
    users, items = (run.embeddings(role).set_index(role) for role in ("user", "item"))
    top = run.recommend("customer3", k=5)
    assert (items.loc[top["item"]] @ users.loc["customer3"]).tolist() == pytest.approx(top["score"].tolist(), abs=1e-4)


def test_export_counting_model_raises(tmp_path):
    run = graphrec.train(example("next-item", rows=600).table, model="popularity")
    with pytest.raises(graphrec.InputError, match="no click model and no embeddings"):
        run.export(tmp_path / "out")
    with pytest.raises(graphrec.InputError, match="learns no item embeddings"):
        run.embeddings("item")
    with pytest.raises(graphrec.InputError, match="Choose 'user' or 'item'"):
        run.embeddings("shop")


def test_embeddings_balanced_table_distinguishes_users_from_items():
    table = pd.DataFrame({"user": np.arange(100) // 10, "item": np.arange(100) % 10, "split": "train"})
    table = pd.concat([table, table[::7].assign(split="valid")])
    run = graphrec.train(
        table.assign(label=np.random.default_rng(0).integers(2, size=115)), model="fm", epochs=1, dim=4
    )
    for role, expected in zip(("user", "item"), run.model.states.embedding.get_field_vectors(), strict=True):
        vectors = run.embeddings(role).set_index(role).loc[run.dataset.encoder.field_encoders[role].get_labels()]
        assert vectors.to_numpy() == pytest.approx(expected[3:].detach().numpy())
