"""CatBoost behind graphrec's Starlette and Uvicorn, with the same requests. `experiments.serving` starts it.

It validates nothing, records no metrics and reads no history. With `--batch`, it uses graphrec's request batching.
"""

import argparse
import gc
import itertools
import json
from pathlib import Path

import numpy as np
import uvicorn
from catboost import CatBoostClassifier, FeaturesData, Pool
from pydantic_core import from_json, to_json
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from graphrec.serving.batching import Batcher


class Features:
    """Joins rows with side tables in memory. `layout` is what `experiments.serving.train_catboost` writes."""

    def __init__(self, layout):
        self.layout, self.tables = layout, {}
        for column, table in layout["side_tables"].items():
            indices = {key: index for index, key in enumerate(table["ids"])}
            self.tables[column] = indices, *self.convert_rows([*table["rows"], {}], table)

    @staticmethod
    def convert_rows(rows, columns):
        numbers = np.array([[row.get(name) for name in columns["numeric"]] for row in rows], np.float32)
        return numbers, np.array([[str(row.get(name)) for name in columns["categorical"]] for row in rows], object)

    def join_rows(self, rows):
        parts = [self.convert_rows(rows, self.layout)]
        for column, (indices, numbers, categories) in self.tables.items():
            index = [indices.get(str(row[column]), -1) for row in rows]
            parts.append((numbers[index], categories[index]))
        numbers, categories = (np.hstack(arrays) for arrays in zip(*parts, strict=True))
        return FeaturesData(numbers if numbers.size else None, categories if categories.size else None)


def create_app(directory, batch):
    model = CatBoostClassifier().load_model(directory / "catboost.cbm")
    features = Features(layout := json.loads((directory / "catboost.json").read_text()))
    batcher = Batcher(1024, 5.0)

    def score_tables(tables):
        pool = Pool(features.join_rows(list(itertools.chain(*tables))), thread_count=1)
        scores = model.predict_proba(pool, thread_count=1)[:, 1]
        stops = itertools.accumulate(map(len, tables))
        return [scores[stop - len(rows) : stop] for rows, stop in zip(tables, stops, strict=True)]

    async def score_rows(rows):
        return await batcher.submit(score_tables, rows, len(rows)) if batch else score_tables([rows])[0]

    async def predict(request):
        scores = await score_rows(from_json(await request.body())["rows"])
        return Response(to_json({"scores": scores.tolist()}), media_type="application/json")

    async def recommend(request):
        body = from_json(await request.body())
        scores = await score_rows([{layout["user"]: body["user"], layout["item"]: x} for x in body["candidates"]])
        items = [{"item": body["candidates"][i], "score": float(scores[i])} for i in np.argsort(-scores)[: body["k"]]]
        return Response(to_json({"items": items, "fallback": False}), media_type="application/json")

    return Starlette(routes=[Route(f"/{x.__name__}", x, methods=["POST"]) for x in (predict, recommend)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("directory", type=Path)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--batch", action="store_true")
    arguments = parser.parse_args()
    app = create_app(arguments.directory, arguments.batch)
    gc.freeze()
    uvicorn.run(app, port=arguments.port, access_log=False, proxy_headers=False, server_header=False, ws="none")
