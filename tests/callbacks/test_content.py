"""Text and vector fields in the models: edge weights, the solved first-order term, and planted signals."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import graphrec
from experiments.text import generate_table
from graphrec.codes import MISSING, VECTOR_ZERO
from graphrec.graph import FieldValues, GraphBatch, RaggedCodes
from graphrec.graph.stores import ListContent
from graphrec.nn import EmbeddingConfig, FieldEmbedding
from graphrec.transforms.content_regression import Regression


@pytest.mark.parametrize("is_ragged", [False, True])
@pytest.mark.parametrize("is_exporting", [False, True])
def test_embedding_text_and_vector_match_hand_computed_sums(is_ragged, is_exporting, monkeypatch):
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: is_exporting)
    counts, contents = [np.array([0, 0, 0, 9, 4]), np.ones(514, int)], [ListContent(9, 0), ListContent(9, 2)]
    embedding = FieldEmbedding(counts, 3, EmbeddingConfig(content_norm=1.0), contents)
    torch.nn.init.normal_(embedding.weight)
    lists = [torch.tensor([[3, 3, 4], [MISSING, 0, 0]]), torch.tensor([[VECTOR_ZERO + 32, VECTOR_ZERO - 64], [1, 1]])]
    if is_ragged:
        lists = [RaggedCodes(x[x > 0], torch.tensor([0, x.size(1), (x > 0).sum()])) for x in lists]
    (text, vector), idf = embedding.get_field_vectors(), 1 + np.log(2)
    expected = [
        [(2 * text[3] + idf * text[4]) / np.sqrt(2 + idf**2), (vector[3] - 2 * vector[4]) / np.sqrt(2)],
        [text[MISSING], vector[MISSING]],
    ]
    nodes = embedding(FieldValues(torch.zeros(2, 0, dtype=torch.long), lists))
    torch.testing.assert_close(nodes, torch.stack([torch.stack(row) for row in expected]))


def test_regression_solve_matches_scikit_learn():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 5)) / 2
    label = x[:, 0] + rng.logistic(size=300) > 1
    weight = Regression(np.column_stack([label, ~label]) * 1.0, np.zeros(300)).solve(csr_array(x), l2=1.0)
    assert weight == pytest.approx(LogisticRegression().fit(x, label).coef_[0], abs=0.02)


@pytest.fixture(scope="module")
def reviews():
    return generate_table("keywords", 2400).assign(split=["train"] * 1000 + ["valid"] * 200 + ["test"] * 1200)


@pytest.fixture(scope="module")
def run(reviews, tmp_path_factory):
    return graphrec.train(reviews, tmp_path_factory.mktemp("text") / "run", epochs=1, batch_size=250)


def test_train_text_column_beats_tfidf_regression(reviews, run):
    training, test = reviews[:1000], reviews[1200:]
    vectorizer = TfidfVectorizer().fit(training["text"])
    peer = LogisticRegression().fit(vectorizer.transform(training["text"]), training["label"])
    peer_auc = roc_auc_score(test["label"], peer.decision_function(vectorizer.transform(test["text"])))
    assert roc_auc_score(test["label"], run.predict(test)["score"]) > peer_auc > 0.8


def test_train_from_run_keeps_the_text_weights(reviews, run):
    continued = graphrec.train(reviews[1200:1300].drop(columns="split"), from_run=run, epochs=1)
    before, after = (
        roc_auc_score(reviews["label"][1300:], x.predict(reviews[1300:])["score"]) for x in (run, continued)
    )
    assert after > before - 0.02


def test_train_vector_column_learns_a_direction_and_survives_pyg():
    rng = np.random.default_rng(0)
    vectors = rng.normal(5, 0.01, size=(800, 12))
    label = (vectors - 5) @ rng.normal(size=12) + rng.normal(0, 0.01, 800) > 0
    table = pd.DataFrame({"v": list(vectors), "label": label})
    run = graphrec.train(table[:600], epochs=1, batch_size=250)
    assert roc_auc_score(label[600:], run.predict(table[600:])["score"]) > 0.95
    batch = run.task.sampler.sample(np.arange(5))
    torch.testing.assert_close(run.task.model(GraphBatch.from_pyg(batch.to_pyg())), run.task.model(batch))
