"""One epoch of RecBole's Fi-GNN, in RecBole's own environment: `time_recbole.py TRAINING_ROWS.csv`."""

import json
import sys
import time
from pathlib import Path

import pandas as pd
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.model.context_aware_recommender import FiGNN
from recbole.trainer import Trainer

# The rows come encoded, so both sides embed the same fields and values.
table = pd.read_csv(sys.argv.pop())
table.columns = ["label:float", *(f"{name}:token" for name in table.columns[1:])]
Path("clicks").mkdir()
table.to_csv("clicks/clicks.inter", sep="\t", index=False)
settings = {
    "data_path": ".",
    "load_col": {"inter": "*"},
    "USER_ID_FIELD": None,
    "ITEM_ID_FIELD": None,
    "embedding_size": 16,
    "attention_size": 16,
    "n_layers": 4,  # its self-attention layer, and three of message passing
    "train_batch_size": 1024,
    "eval_args": {"split": {"RS": [0.98, 0.01, 0.01]}, "group_by": None, "mode": "labeled", "order": "RO"},
    "use_gpu": False,
}
config = Config(model="FiGNN", dataset="clicks", config_dict=settings)
training = data_preparation(config, create_dataset(config))[0]
trainer = Trainer(config, FiGNN(config, training.dataset))
started = time.perf_counter()
trainer._train_epoch(training, 0)
print(json.dumps({"rows": len(training.dataset), "seconds": time.perf_counter() - started}))
