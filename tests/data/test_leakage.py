import numpy as np
import pandas as pd
import pytest

from graphrec.errors import InputError

ROW_COUNT = 1000


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    label = np.sort(rng.random(ROW_COUNT) < 0.3).astype(int)
    return pd.DataFrame({"noise": rng.random(ROW_COUNT), "coin": rng.integers(0, 2, ROW_COUNT), "label": label})


LEAKS = {
    "rating": lambda t: 2 + 2 * t.label + t.coin,
    "dwell": lambda t: t.label + t.noise,
    "receipt": lambda t: np.where(t.label, [f"r{row}" for row in t.index], ""),
    "purchase": lambda t: t.label * (t.noise < 0.2),
    "bought": lambda t: np.where(t.label * (t.noise < 0.2), "yes", "no"),
    "revenue": lambda t: t.label * t.noise * (t.noise < 0.2),
    "skipped": lambda t: (1 - t.label) * t.coin,
    "tags": lambda t: [f"a{row % 40}|b{row % 23}" + "|clicked" * label for row, label in t.label.items()],
}


@pytest.mark.parametrize("name", LEAKS)
def test_build_leaking_column_raises_unless_ignored_or_kept(build, table, name):
    table[name] = LEAKS[name](table)
    with pytest.raises(InputError, match=f"'{name}'.*`ignore`.*`keep`"):
        build(table)
    assert build(table, ignore=name).schema.excluded_columns == {name: "ignored"}
    assert name in [field.name for field in build(table, keep=name).schema.fields]


ROLE_LEAKS = {
    "user": lambda t: 2 * (t.index % 40) + t.label,
    "item": lambda t: np.where(t.label * (t.noise < 0.3), t.index % 7, None),
    "time": lambda t: pd.Timestamp("2024-05-01") + pd.to_timedelta(t.index % 30 * 24 + t.label * (1 + t.coin), "h"),
}


@pytest.mark.parametrize("role", ROLE_LEAKS)
def test_build_leaking_id_or_time_raises_unless_kept(build, table, role):
    table[role] = ROLE_LEAKS[role](table)
    with pytest.raises(InputError, match=f"'{role}'.*target leakage"):
        build(table)
    assert build(table, keep=role).schema.roles[role] == role


def test_build_strong_but_imperfect_feature_is_accepted(build, table):
    table["flag"] = np.where(table.noise < 0.1, 1 - table.label, table.label)
    assert [field.name for field in build(table).schema.fields] == ["noise", "coin", "flag"]


@pytest.mark.parametrize("role", ["user", "item"])
def test_build_leaking_side_table_column_raises(build, table, role):
    table[role] = table.index
    side = table[[role, "label"]].rename(columns={"label": "sold"})
    with pytest.raises(InputError, match="'sold'.*target leakage"):
        build(table, **{f"{role}s": side})


@pytest.mark.parametrize(("label", "leak"), [("Clicks", "CTR"), ("CTR", "Clicks")])
def test_build_other_form_of_aggregated_label_raises(build, table, label, leak):
    rng = np.random.default_rng(1)
    table["Impressions"] = rng.integers(20, 2000, ROW_COUNT)
    table["Clicks"] = rng.binomial(table.Impressions, 0.02)
    table["CTR"] = (table.Clicks / table.Impressions).round(4)
    with pytest.raises(InputError, match=f"'{leak}'.*target leakage"):
        build(table, label=label, ignore="label")
    assert len(build(table, label=label, ignore=["label", leak]).schema.fields) == 2
