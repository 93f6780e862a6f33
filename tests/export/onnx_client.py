"""A client of the documented file formats that uses no graphrec code, as one in another language would."""

import json
from itertools import zip_longest

import numpy as np
import onnxruntime
import pandas as pd


class Client:
    def __init__(self, directory):
        self.manifest = json.loads((directory / "graphrec.json").read_bytes())
        self.fields = {x["name"]: x for x in json.loads((directory / "encoder.json").read_bytes())["fields"]}
        vocabulary = pd.read_parquet(directory / "vocabulary.parquet").dropna()
        for index, field in enumerate(self.fields.values()):
            field["codes"] = vocabulary[vocabulary["field"] == index].set_index("value")["code"].to_dict()
        self.session = onnxruntime.InferenceSession(directory / "model.onnx")

    def encode_value(self, field, text):
        ids, text = [self.manifest["roles"].get(role) for role in ("user", "item")], text.strip()
        if text in ([""] if field["name"] in ids else self.manifest["missing"]):
            return [1] if field["kind"] == "multi" else 1
        if field["kind"] == "numeric":
            return 3 + np.searchsorted(field["edges"], float(text), "right")
        if field["kind"] in ("hour", "weekday"):
            return 3 + (pd.Timestamp(text).hour if field["kind"] == "hour" else pd.Timestamp(text).weekday())
        if field["kind"] == "multi":
            values = {value.strip() for value in text.split(field["separator"])} - {""}
            return [field["codes"].get(value, 2) for value in values] or [1]
        return field["codes"].get(text, 2)

    def encode(self, table, names, prefix=""):
        fields = [self.fields[name] for name in names]
        cells = {x["name"]: [self.encode_value(x, text) for text in table[x["column"]]] for x in fields}
        lists = [[*zip_longest(*cells.pop(x["name"]), fillvalue=0)] for x in fields if x["kind"] == "multi"]
        arrays = {f"{prefix}codes": np.array([*cells.values()], np.int64).reshape(-1, len(table)).T}
        return arrays | {f"{prefix}list_{index}": np.int64(x).T for index, x in enumerate(lists)}

    def encode_history(self, row, log):
        user, time, label = (self.manifest["roles"][role] for role in ("user", "time", "label"))
        log = log.assign(gap=(pd.Timestamp(row[time].item()) - pd.to_datetime(log[time])).dt.total_seconds())
        log = log.assign(outcome=2 * log[label].astype(float) - 1)
        earlier = log[(log[user] == row[user].item()) & (log["gap"] > 0)][::-1].sort_values("gap", kind="stable")
        latest = earlier.head(self.manifest["history"]["length"])
        padding = (0, self.manifest["history"]["length"] - len(latest))
        items = pd.concat([row, latest, *[row] * padding[1]])
        arrays = self.encode(items, self.manifest["history"]["fields"], "item_") | {
            "history_mask": np.pad(np.ones(len(latest), bool), padding),
            "history_outcome": np.pad(latest["outcome"].to_numpy(np.float32), padding),
            "history_age": np.pad(np.frexp(latest["gap"].to_numpy() // 1)[1].clip(0, 31).astype(np.int64), padding),
            "history_totals": np.float32([np.log1p(len(earlier)) / 4, earlier["outcome"].sum() / (len(earlier) + 2)]),
        }
        return {name: array[None] for name, array in arrays.items()}

    def predict(self, row, log):
        """Score one row. All cells are text."""
        return self.session.run(None, self.encode(row, self.manifest["fields"]) | self.encode_history(row, log))[0][0]
