"""FuxiCTR's preprocessing of a Criteo-shaped CSV, in its own environment: `time_fuxictr.py CLICKS.csv`."""

import json
import sys
import time

from fuxictr.preprocess import FeatureProcessor, build_dataset

columns = [
    {"name": [f"I{n}" for n in range(1, 14)], "active": True, "dtype": "float", "type": "numeric", "fill_na": 0},
    {"name": [f"C{n}" for n in range(1, 27)], "active": True, "dtype": "str", "type": "categorical", "fill_na": ""},
]
started = time.perf_counter()
processor = FeatureProcessor(columns, {"name": "label", "dtype": "float"}, dataset_id="clicks", data_root=".")
build_dataset(processor, train_data=sys.argv[1], min_categr_count=2, data_format="csv")
print(json.dumps({"seconds": time.perf_counter() - started}))
