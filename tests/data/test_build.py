from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from graphrec.codes import MISSING, UNSEEN
from graphrec.errors import InputError
from graphrec.io import read


def test_build_categories_are_coded_by_descending_count(build):
    dataset = build(pd.DataFrame({"city": [*"BBAACCCD", ""], "label": 1}))
    assert dataset.events.codes.single[:, 0].tolist() == [5, 5, 4, 4, 3, 3, 3, UNSEEN, MISSING]
    assert dataset.encoder.get_labels(0)[3:] == ["C", "A", "B"]
    assert dataset.encoder.counts[0].tolist() == [0, 1, 1, 3, 2, 2]
    assert build(pd.DataFrame({"city": [*"BBAACCCD"], "label": 1}), max_vocabulary=2).encoder.sizes == [5]


def test_build_numeric_looking_ids_stay_distinct(build):
    ids = ["007", "7", "7.0", "NA", "9007199254740992", "9007199254740993"]
    dataset = build("user,item\n" + "".join(f"{user},x\n" for user in ids))
    assert dataset.users.ids.gather(dataset.events.user).to_list() == ids
    assert dataset.users.codes.single[:, 0].tolist() == [3, 4, 5, 6, 7, 8]
    assert dataset.users.find_indices([7, "7", 7.0, "7.0", 2**53 + 1, 8]).tolist() == [1, 1, 1, 2, 4, -1]


@pytest.mark.parametrize(
    ("text", "task", "roles"),
    [
        ("Click,User ID,time\n1,a,morning", "ctr", {"label": "Click", "user": "User ID"}),
        ("userId,movieId,step\na,b,1", "next-item", {"user": "userId", "item": "movieId", "time": "step"}),
        (
            "user,venue,lat,lng\na,b,1,2",
            "next-place",
            {"user": "user", "item": "venue", "lat": "lat", "lon": "lng"},
        ),
        ("session,item,weight\na,b,2", "interest", {"session": "session", "item": "item"}),
    ],
)
def test_build_conventional_names_give_roles_and_task(build, text, task, roles):
    schema = build(text).schema
    assert (schema.task, schema.roles) == (task, roles)


def test_build_other_chunking_gives_same_fingerprint(build, write, log, monkeypatch):
    table = log
    whole = build(table, hold_out=True).fingerprint
    halves = [table[:70], table[70:].iloc[:, ::-1].rename(columns=str.upper)]
    assert build([write(half.to_csv(index=False)) for half in halves], hold_out=True).fingerprint == whole
    monkeypatch.setattr(read, "CHUNK_ROWS", 6)
    monkeypatch.setattr(read, "CHUNK_BYTES", 300)
    assert build(table, hold_out=True).fingerprint == whole
    assert build(table.to_csv(sep=";", decimal=",", na_rep="NULL"), hold_out=True).fingerprint == whole


@pytest.mark.parametrize(("no", "yes"), [(0, 1), (-1, 1), ("false", "TRUE"), ("No", "yes"), (0.0, 1.0)])
def test_build_label_formats_give_same_labels(build, no, yes):
    assert build(f"a,label\nx,{no}\nx,{yes}").events.label.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,label\nx,1\nx,5", {}, "row 2, column 'label': '5'.*positive_from"),
        ("a,label\nx,1\nx,", {}, "row 2, column 'label': an empty cell"),
        ("user,item,date,time\na,b,2024-01-01,10:00", {}, "Join them"),
        ("a,label\n", {}, "no rows"),
        ("label\n1", {}, "no column to learn from"),
        ("a,label\nx,1", {"ignore": "b"}, "no column 'b'"),
        ("a,b\nx,y", {}, "`user`, or pass `label`"),
        ("user,movie,book\nx,y,z", {}, "'movie', 'book' could each be the item"),
        ("user,item\nx,y\nx,", {}, "row 2, column 'item'"),
        ("user,item,lat,lon\nx,y,1,1\nx,y,140,1", {}, "row 2, column 'lat': '140'"),
        ("a,label,w\nx,1,-1", {"weight": "w"}, "row 1, column 'w'"),
        ("a,clicks,impressions\nx,3,2", {}, "row 1, column 'clicks'"),
        ("a,label\nx,<=50K\nx,>50K", {}, "row 1, column 'label'.*`positive`"),
        ("a,label\nx,no\nx,yes", {"positive": "si"}, "never holds 'si'.*'no', 'yes'"),
        ("a,label\n" + "x,1\n" * 20, {}, "every label is 1.*next-item"),
        ("a,label,w\nx,1,0\nx,0,0", {"weight": "w"}, "weight 0 to all"),
        ("user,item\na,", {}, "row 1, column 'item'.*`drop_invalid=true`"),
        ("user,item,a,b\nx,y,2024-01-01,2024-01-02", {}, "'a', 'b' could each be the time.*`time`"),
        ("user,item,timestamp\nx,y,2024-W11-4", {}, "row 1, column 'timestamp'.*`time_format`"),
        ("user,item,event_ts\nx,y,2024-W11-4", {}, "row 1, column 'event_ts'.*`time_format`"),
        ("user,item,y\nx,y,1", {"task": "next-item", "label": "y"}, "`label` does not apply"),
        ("user,item\nx,y", {"positive_from": 4}, "`positive_from` does not apply"),
        ("a,b,label\n1,1,1", {"lat": "a"}, "`lat` does not apply"),
        ("user,item,a\nx,y,1", {"numeric": "a"}, "`numeric` has no effect"),
        ("user,item\n1,y", {"numeric": "user"}, "`user` and `numeric`"),
        ("a,label\nx,1", {"time_format": "%Y"}, "`time_format` has no effect"),
        ("a,b,label\nx,0,1", {"utc_offset": "b"}, "`utc_offset` needs"),
        ("a,label,split\nx,1,train\nx,0,valid", {"hold_out": True, "split": "random"}, "`split` has no effect"),
        ("a,label,split\nx,1,train\nx,0,valid", {"hold_out": True, "shares": "0.6,0.2,0.2"}, "`shares` has no"),
        ("a,label\n" + "x|" * 1001 + ",1", {}, "limit of 1,000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_build_invalid_input_raises_with_location(build, text, options, message):
    with pytest.raises(InputError, match=message):
        build(text, **options)


def test_build_too_many_fields_raises(build):
    with pytest.raises(InputError, match="limit of 500"):
        build(pd.DataFrame({f"f{number}": ["x"] for number in range(501)} | {"label": [1]}))


def test_build_impressions_weights_and_positions_become_arrays(build):
    for text, options in [
        ("ad_size,clicks,impressions\nx,2,8\nx,0,0", {}),
        ("ad_size,clicks,n\nx,2,8\nx,0,0", {"weight": "n"}),
        ("ad_size,label,n\nx,0.25,8\nx,0,0", {"weight": "n"}),
    ]:
        dataset = build(text, **options)
        assert (dataset.events.label.tolist(), dataset.events.weight.tolist()) == ([0.25, 0], [8, 0])
        assert len(dataset.schema.fields) == 1
    text = "a,label,weight,position\nx,1,4,2\nx,0,1,1\nx,0,1,1"
    assert len(build(text).schema.fields) == 3
    dataset = build(text, weight="weight", position="position")
    assert (dataset.events.weight.tolist(), dataset.events.position.tolist()) == ([4, 1, 1], [4, 3, 3])
    assert dataset.encoder.position_counts.tolist() == [0, 0, 0, 2, 1]


def test_build_side_table_adds_attributes_and_catalog(build, write):
    events = "user,item,label,split\nu,b,1,train\nu,b,0,train\nu,a,1,train\nu,z,1,valid\nu,c,1,test"
    dataset = build(events, hold_out=True, items=write("Item,tags,brand\nc,q|r,Y\nb,p|q,X\nd,p,X"))
    items = dataset.items
    assert (items.ids.to_list(), items.num_train_nodes, items.num_catalog_nodes) == (["b", "a", "c", "d", "z"], 2, 4)
    assert [field.name for field in dataset.schema.fields] == ["user", "item", "brand", "tags"]
    assert items.codes.single.tolist() == [
        [3, 3],
        [UNSEEN, MISSING],
        [UNSEEN, UNSEEN],
        [UNSEEN, 3],
        [UNSEEN, MISSING],
    ]
    assert items.codes.multi[0].to_padded(np.arange(3)).tolist() == [[3, 4], [MISSING, 0], [UNSEEN, 4]]
    assert dataset.encoder.counts[2].tolist() == [0, 1, 0, 2]
    with pytest.raises(InputError, match="row 2, column 'item': 'b' is repeated"):
        build(events, items=write("item,brand\nb,X\nb,Y"))
    with pytest.raises(InputError, match="none of its ids"):
        build(events, items=write("item,brand\nB,X"))


def test_build_nearly_constant_columns_are_attributes(build, log):
    table = log.assign(gender=lambda t: t.user % 2, brand=lambda t: t.item % 3)
    table.loc[150, "brand"] = 7  # an occasional change
    determined_by = {field.name: field.determined_by for field in build(table).schema.fields if field.determined_by}
    assert determined_by == {"gender": "user", "brand": "item"}
    schema = build(table, task="next-item").schema
    assert [(field.name, field.entity_type) for field in schema.fields] == [
        ("user", "user"),
        ("item", "item"),
        ("brand", "item"),
    ]
    assert set(schema.excluded_columns) == {"price", "city", "tags", "label", "gender"}


@pytest.mark.parametrize("task", ["ctr", "next-place"])
def test_build_changed_test_rows_leave_training_state_unchanged(build, log, task):
    table = log.assign(lat=lambda t: t.item, lon=5, category=lambda t: t.item % 4)
    changed = table.copy()
    changed.loc[180:, ["item", "lat", "category", "price"]] = [40, 80, 9, 1e6]
    changed.loc[190:, "item"] = 41
    changed.loc[180:, "label"] = 1 - table.label[180:]
    items = pd.DataFrame({"item": range(41), "brand": np.arange(41) % 3})
    a, b = (build(rows, hold_out=True, task=task, items=items) for rows in (table, changed))
    assert a.schema == b.schema and a.items.num_catalog_nodes == b.items.num_catalog_nodes == 41
    assert a.items.ids[:41].equals(b.items.ids[:41])

    def get_training_state(dataset):
        events = dataset.events.take(np.arange(160))
        places = dataset.items.coordinates[:41] if task == "next-place" else None
        return [
            events.get_arrays(),
            events.codes.single,
            dataset.items.codes.single[:41],
            dataset.encoder.counts,
            places,
        ]

    np.testing.assert_equal(get_training_state(a), get_training_state(b))


def test_build_gap_over_30_minutes_starts_session(build):
    rows = "a,x,2024-01-01 10:30\nb,x,2024-01-01 10:10\na,x,2024-01-01 10:00\na,x,2024-01-01 11:01"
    dataset = build("user,item,time\n" + rows, task="interest")
    assert dataset.events.session.tolist() == [0, 2, 0, 1]
    assert dataset.sessions.ids[1] == "a@2024-01-01T11:01:00Z"


def test_build_with_base_keeps_codes_bins_and_attributes(build):
    items = pd.DataFrame({"item": ["x", "y"], "brand": ["P", "Q"]})
    base = build("item,city,price,label\nx,B,1.5,1\nx,B,2.5,0", items=items)
    grown = build("LABEL;Price;city;item\n1;9;A;y\n0;9;A;y\n0;0;A;y\n1;2;B;x", base=base)
    assert grown.events.codes.single.tolist() == [[4, 4], [4, 4], [4, 3], [3, 3]]
    assert (grown.items.ids.to_list(), grown.items.codes.single.tolist()) == (["y", "x"], [[4, 4], [3, 3]])
    assert base.encoder.sizes == [4, 4, 4, 5]
    with pytest.raises(InputError, match="no column 'city'"):
        build("item,price,label\nx,1,1", base=base)


def test_build_special_column_names_are_preserved(build):
    names = [
        "score",
        "index",
        "edge_index",
        "性别",
        "<b>x</b>",
        "$a$",
        "=1+1",
        "^a.*$",
        "*",
        "../x",
        "\x1b[1m",
    ]
    table = pd.DataFrame({name: ["a", "b"] * 5 for name in names} | {"item": "x", "label": 1})
    dataset = build(table, hold_out=True, items=pd.DataFrame({"item": ["x"], "*": ["y"], "^b$": ["y"]}))
    assert [field.name for field in dataset.schema.fields] == ["item", "item *", "^b$", *names]
    assert dataset.get_evaluation_rows("test")[1].columns == list(table)
    assert dataset.encode(table.assign(item="new"), labeled=True).events.codes.single.shape == (10, 11)
    assert "\x1b" not in dataset.describe()


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("purchased_at", "%Y-%m-%d %H:%M"),
        ("InvoiceDate", "%d.%m.%Y %H:%M"),
        ("timestamp", "%Y%m%dT%H%M%SZ"),
        ("event_ts", None),
    ],
)
@pytest.mark.parametrize("task", ["ctr", "next-item"])
def test_build_only_date_column_is_time(build, log, name, pattern, task):
    seconds = log.pop("time")[::-1].to_numpy() // 60 * 60
    log[name] = pd.to_datetime(seconds, unit="s").strftime(pattern) if pattern else seconds
    log["birth_date"], log["listed"] = "1990-01-05", [f"2023-01-{1 + item % 9:02}" for item in log.item]
    np.testing.assert_equal(build(log, task=task).events.time, seconds * 10**6)


def test_build_durations_and_dates_give_quantities(build, log):
    days = pd.to_timedelta(np.arange(200) % 3, unit="D")
    log["wait"], log["seen"] = days, (pd.to_datetime(log.time, unit="s") - days).astype(str)
    log["birth_date"] = [f"{1950 + user}-01-01" if user else "0001-01-01" for user in log.user]
    dataset = build(log)
    fields = [field.name for field in dataset.schema.get_fields("row")]
    codes = dict(zip(fields, dataset.events.codes.split_fields(), strict=True))
    assert codes["wait"].tolist() == codes["seen (days elapsed)"].tolist() == (3 + days.days).tolist()
    assert codes["birth_date (year)"].tolist() == np.where(log.user, 2 + log.user, MISSING).tolist()


def test_build_placeholder_coordinates_are_missing(build):
    text = "user,place,lat,lon\nu,a,0,0\nu,a,1,2\nu,b,-999,-999\nu,c,0,5"
    np.testing.assert_equal(build(text).items.coordinates, [[1, 2], [np.nan, np.nan], [0, 5]])
    assert len(build(text, drop_invalid=True)) == 2


def test_build_list_columns_have_their_own_separators(build):
    table = pd.DataFrame(
        {
            "tag": ["39", "62,65", "62,65,4"],
            "genres": ["a;b", "b", "c;a;b"],
            "colors": ["['red', 'blue']", "[]", """["it's, odd", 'red']"""],
            "sizes": ["[1 2]", "[2]", "[3, 1]"],
            "label": [0, 1, 0],
        }
    )
    encoder = build(table.to_csv(index=False), min_count=1, multi_sep=";").encoder
    assert [sorted(values) for values in encoder.get_value_texts()] == [
        ["39", "4", "62", "65"],
        ["a", "b", "c"],
        ["blue", "it's, odd", "red"],
        ["1", "2", "3"],
    ]


def test_build_ignored_columns_are_stored_nowhere(build, log):
    users = pd.DataFrame({"user": range(12), "phone": "secret", "age": 3})
    dataset = build(log.assign(email="secret"), hold_out=True, users=users, ignore="email,phone")
    tables = [pd.read_parquet(file) for file in dataset.directory.glob("*.parquet")]
    assert len(tables) == 5 and not any("secret" in table.to_csv() for table in tables)


def repeat_for_k_core(row):
    return "\n".join(row.format(index // 10, index % 10) for index in range(100))


# For each dataset config: rows as published, the task, the number of fields, and the first row's local time.
PUBLISHED_ROWS = {
    "criteo": ("1" + "\t7" * 13 + "\tab12cd34" * 26, "ctr", 39, None),
    "avazu": (
        "id,click,hour,C1,banner_pos,C14,C15,C16,C17,C18,C19,C20,C21\n10000169349117863715,0,14102100" + ",1" * 10,
        *("ctr", 12, "2014-10-21T00:00"),
    ),
    "frappe": ("user\titem\tcnt\tcity\n0\t0\t1\t0", "next-item", 2, None),
    "movielens-100k": ("1\t2\t4\t946684800", "ctr", 4, "2000-01-01T00:00"),
    "movielens-1m": ("1::2::4::946684800", "ctr", 4, "2000-01-01T00:00"),
    "amazon": (repeat_for_k_core("A{},B{},5.0,946684800"), "next-item", 2, "2000-01-01T00:00"),
    "foursquare": (
        "1\t4a\t4b\tBar\t40.7\t-74.0\t-240\tTue Apr 03 18:00:09 +0000 2012",
        *("next-place", 3, "2012-04-03T14:00:09"),
    ),
    "gowalla": (repeat_for_k_core("{}\t2010-10-19T23:55:27Z\t30.2\t-97.7\t{}"), "next-place", 2, "2010-10-19T23:55:27"),
    "brightkite": (
        repeat_for_k_core("{}\t2010-10-17T01:48:53Z\t39.7\t-104.9\t88c{}") + "\n7\t\t\t\t",
        *("next-place", 2, "2010-10-17T01:48:53"),
    ),
    "yoochoose": ("1,2014-04-07T10:51:09.277Z,214536502,0", "interest", 1, "2014-04-07T10:51:09.277"),
}
CONFIG_DIRECTORY = Path(__file__).parents[2] / "datasets"


def load_config(name):
    return yaml.safe_load((CONFIG_DIRECTORY / f"{name}.yaml").read_text())


@pytest.mark.parametrize("name", sorted(path.stem for path in CONFIG_DIRECTORY.glob("*.yaml")))
def test_dataset_config_reads_published_rows(build, name):
    text, task, field_count, local_time = PUBLISHED_ROWS[name]
    dataset = build(text, hold_out=True, **load_config(name))
    assert (dataset.schema.task, len(dataset.schema.fields)) == (task, field_count)
    if local_time:
        local = np.datetime64(int(dataset.events.time[0]), "us") + np.timedelta64(dataset.events.utc_offset[0], "m")
        assert local == np.datetime64(local_time)
    elif name == "criteo":
        assert [field.field_type for field in dataset.schema.fields] == ["numeric"] * 13 + ["categorical"] * 26
        assert dataset.events.label.tolist() == [1]
    else:
        assert (dataset.schema.roles, dataset.schema.excluded_columns["cnt"]) == (
            {"user": "user", "item": "item"},
            "ignored",
        )


def test_dataset_config_with_label_accepts_next_item_task(build):
    dataset = build(PUBLISHED_ROWS["movielens-1m"][0], **load_config("movielens-1m"), task="next-item")
    assert dataset.schema.roles == {"user": "user", "item": "item", "time": "time"}
