"""One SASRec epoch and every user's top 10 in RecTools, in its own environment: `time_rectools.py EVENTS.csv`."""

import json
import sys
import time

import pandas as pd
from rectools.dataset import Dataset
from rectools.models import SASRecModel

events = pd.read_csv(sys.argv[1], names=["user_id", "item_id", "datetime"], header=0)
dataset = Dataset.construct(events.assign(datetime=pd.to_datetime(events["datetime"], unit="s"), weight=1.0))
model = SASRecModel(
    n_factors=64, n_blocks=2, n_heads=2, session_max_len=50, batch_size=128, loss="sampled_softmax", epochs=1
)
started = time.perf_counter()
model.fit(dataset)
trained = time.perf_counter()
model.recommend(events["user_id"].unique(), dataset, k=10, filter_viewed=True)
print(json.dumps({"seconds": trained - started, "recommend_seconds": time.perf_counter() - trained}))
