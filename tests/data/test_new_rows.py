"""Later tables are read with the formats that training stored."""

import unicodedata

import numpy as np
import pandas as pd
import pytest

from graphrec.codes import FIRST_VALUE, MISSING
from graphrec.data.config import DataConfig
from graphrec.errors import InputError

NEW_YEAR = 1_704_067_200  # 2024-01-01 00:00 UTC


@pytest.fixture
def table(log):
    return log.assign(
        item=log.item + 1000,
        time=pd.date_range("2024-03-01", periods=200, freq="3h"),
        city=log.city.replace({"A": "Köln", "B": "New York"}),
        price=log.price.round(2),
    )


def format_times(table, pattern):
    return table.assign(time=table["time"].dt.strftime(pattern))


def encode(dataset, source, **options):
    return dataset.encode(source, labeled=False, options=DataConfig(**options)).events


EXPORTS = {
    "semicolons": lambda t: t.to_csv(index=False, sep=";", decimal=","),
    "title and index": lambda t: "\ufeffExport of March\r\n\r\n" + t.to_csv(lineterminator="\r\n"),
    "upper-case header": lambda t: t.rename(columns=lambda name: f" {name.upper()} ").to_csv(index=False, sep="\t"),
    "month names": lambda t: format_times(t, "%d %b %Y %H:%M").to_csv(index=False),
    "compact ISO": lambda t: format_times(t, "%Y%m%dT%H%M%SZ").to_csv(index=False),
    "lower case": lambda t: t.assign(city=t["city"].str.lower()).to_csv(index=False),
    "decomposed": lambda t: unicodedata.normalize("NFD", t.to_csv(index=False)),
    "no-break spaces": lambda t: t.to_csv(index=False).replace("New York", "New\xa0York"),
    "float ids": lambda t: t.assign(item=t["item"].astype(float)).to_csv(index=False),
    "list literals": lambda t: t.assign(tags=t["tags"].str.split("|")).to_csv(index=False),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_encode_reformatted_table_gives_training_codes(build, write, table, export):
    dataset = build(table)
    actual, expected = encode(dataset, write(EXPORTS[export](table))), dataset.events
    for name in ("user", "item", "time"):
        np.testing.assert_equal(getattr(actual, name), getattr(expected, name))
    np.testing.assert_equal(actual.codes.single, expected.codes.single)
    np.testing.assert_equal(vars(actual.codes.multi[0]), vars(expected.codes.multi[0]))


@pytest.mark.parametrize("training_format", ["%Y-%m-%d %H:%M", "%d/%m/%Y %H:%M"])
def test_encode_other_numeric_date_format_requires_time_format(build, table, training_format):
    dataset, later = build(format_times(table, training_format)), format_times(table[-20:], "%m/%d/%Y %H:%M")
    with pytest.raises(InputError, match="row 1, column 'time'.*`time_format`"):
        encode(dataset, later)
    dataset.schema.set_time_format("%m/%d/%Y")
    np.testing.assert_equal(encode(dataset, later).time, dataset.events.time[-20:])
    with pytest.raises(InputError, match="trained on dates"):
        dataset.schema.set_time_format("order")


def test_encode_ambiguous_number_uses_stored_decimal_mark(build, write):
    dataset = build("price;label\n6.172;1\n12,50;0\n1,5;0")  # bins 1.5, 12.5 and 6172
    for text in ("price\n6.172", "price;x\n6.172;a\n12,50;a"):
        assert encode(dataset, write(text)).codes.single[0, 0] == FIRST_VALUE + 2
    assert encode(dataset, pd.DataFrame({"price": [6.172]})).codes.single[0, 0] == FIRST_VALUE
    assert encode(dataset, write("price\n6.172"), decimal=".").codes.single[0, 0] == FIRST_VALUE
    with pytest.raises(InputError, match="row 1, column 'price'.*`decimal"):
        encode(dataset, write("price\n6.172\n12.5"))


@pytest.mark.parametrize("text", [NEW_YEAR, NEW_YEAR * 1000, "2024-01-01T00:00Z", "2024-01-01 09:00"])
def test_encode_time_without_local_offset_takes_run_zone(build, text):
    dataset = build("time,label\n2023-12-01T09:00+09:00,1\n2023-12-02T10:00+09:00,0")
    events = encode(dataset, pd.DataFrame({"time": [text]}))
    assert (events.time[0], events.codes.single[0, 0]) == (NEW_YEAR * 10**6, FIRST_VALUE + 9)
    times = dataset.parse_query_times(text, np.array([-1]))
    assert (times.time[0], times.utc_offset[0]) == (NEW_YEAR * 10**6, 540)


def test_encode_epoch_time_follows_daylight_saving(build):
    time = pd.date_range("2024-01-01", periods=100, freq="77h", tz="Europe/London")
    dataset = build(pd.DataFrame({"time": time, "label": np.arange(100) % 2}))
    events = encode(dataset, pd.DataFrame({"time": time.as_unit("s").astype(np.int64)}))
    assert (events.codes.single[:, 0] - FIRST_VALUE).tolist() == time.hour.tolist()


def test_parse_query_times_with_offset_column_uses_each_users_offset(build):
    text = "user,item,time,offset\n" + "".join(
        f"{user},x,{NEW_YEAR + index},{offset}\n" for index, (user, offset) in enumerate([("a", 540)] * 2 + [("b", 0)])
    )
    dataset = build(text, utc_offset="offset")
    times = dataset.parse_query_times("2024-01-01 00:00", np.array([-1]))
    assert (times.time[0], times.utc_offset[0]) == (NEW_YEAR * 10**6, 540)
    assert dataset.parse_query_times(NEW_YEAR, np.array([0, 1, -1])).utc_offset.tolist() == [540, 0, 540]


@pytest.mark.parametrize(("trained", "requested"), [("17850.0", 17850.0), ("17850.0", "17850"), ("17850", "17850.0")])
def test_encode_whole_number_id_matches_in_either_format(build, trained, requested):
    dataset = build(f"user,item\n{trained},x", users=pd.DataFrame({"user": [requested], "age": [3]}))
    assert dataset.users.ids.to_list() == [trained]
    assert encode(dataset, pd.DataFrame({"user": [requested], "item": "x"})).user.tolist() == [0]
    assert dataset.users.find_indices([requested]).tolist() == [0]


def test_build_tables_with_different_id_formats_share_ids(build, write):
    assert build([write("user,item\n7.0,x"), write("user,item\n7,y")]).users.ids.to_list() == ["7"]


@pytest.mark.parametrize("pattern", ["{:,}", "{:06}"])
def test_encode_ids_reformatted_as_numbers_raises(build, table, pattern):
    with pytest.raises(InputError, match=f"row 1, column 'item'.* training had '{table['item'][0]}'"):
        encode(build(table), table.assign(item=table["item"].map(pattern.format)))


@pytest.mark.parametrize("mode", [{"labeled": True}, {"labeled": False, "history": True}])
def test_encode_log_drops_invalid_and_repeated_rows_as_training(build, write, mode):
    dataset = build("user,item,time\na,x,2024-01-01\n,x,2024-01-02", drop_invalid=True)
    later = write("user,item,time\n,x,2024-01-03\na,y,0001-01-01\na,y,2024-01-04\na,y,2024-01-04")
    new = dataset.encode(later, **mode)
    assert (len(new), new.evaluation_sample.text["time"].to_list()) == (1, ["2024-01-04"])


def test_encode_new_item_takes_attributes_from_request(build):
    items = pd.DataFrame({"item": ["x", "y"], "brand": ["P", "Q"]})
    dataset = build("item,label\nx,1\nx,0\nx,0\ny,1\ny,0\nunlisted,0", items=items)
    new = dataset.encode(
        pd.DataFrame({"item": ["new", "x", "unlisted", "bare"], "Brand": [*"QQP", None]}), labeled=False
    )
    assert new.items.codes.single[new.events.item, 1].tolist() == [4, 3, 3, MISSING]


def test_encode_labels_outside_training_classes_raises(build, write):
    dataset = build("a,label\nx,<=50K\nx,>50K", positive=">50K")
    assert dataset.events.label.tolist() == [0, 1]
    with pytest.raises(InputError, match="row 2, column 'label': '>50K.'"):
        dataset.encode(write("a,label\nx,<=50k\nx,>50K."), labeled=True)
