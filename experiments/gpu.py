"""The default click model beside an eager PyTorch DCNv2 on one GPU: `python -m experiments.gpu [--rows N]`."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import polars as pl
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn

import graphrec
from experiments.generate import generate_clicks
from graphrec.cli import run_command
from graphrec.data.columns import TRAIN, VALID
from graphrec.data.dataset import Dataset
from graphrec.training.config import ModelSpec
from graphrec.training.fitting import initialize_task
from graphrec.training.step import TrainingStep
from graphrec.training.trainer import Trainer

DEVICE = torch.device("cuda")
BATCH_SIZES, NUM_TIMED_STEPS = (1024, 4096, 65_536), 50


class DCNv2(nn.Module):
    """As usually configured for Criteo: dimension 16, 3 cross layers beside an MLP, Adam, TF32, data on the GPU."""

    def __init__(self, dataset: Dataset) -> None:
        super().__init__()
        sizes, events, width = dataset.encoder.sizes, dataset.events, 16 * len(dataset.encoder.sizes)
        self.embedding, self.head = nn.Embedding(sum(sizes), 16), nn.Linear(width + 512, 1)
        nn.init.normal_(self.embedding.weight, std=1e-3)
        self.crosses = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.deep = nn.Sequential(nn.Linear(width, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU())
        self.to(DEVICE)
        self.codes = torch.tensor(events.codes.single + np.cumsum([0, *sizes[:-1]], dtype=np.int32), device=DEVICE)
        self.label = torch.tensor(events.label, device=DEVICE)
        self.train_rows, self.valid_rows = (
            torch.tensor(np.flatnonzero(events.split == s), device=DEVICE) for s in (TRAIN, VALID)
        )
        self.optimizer = torch.optim.Adam(self.parameters(), 1e-3, fused=True)

    def forward(self, rows: Tensor) -> Tensor:
        x = initial = self.embedding(self.codes[rows]).flatten(1)
        for cross in self.crosses:
            x = torch.addcmul(x, initial, cross(x))
        return self.head(torch.cat([x, self.deep(initial)], 1)).squeeze(1)

    def train_batches(self, batches: list[Tensor]) -> None:
        for rows in batches:
            nn.functional.binary_cross_entropy_with_logits(self(rows), self.label[rows]).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()

    def shuffle(self, batch_size: int) -> list[Tensor]:
        return list(self.train_rows[torch.randperm(len(self.train_rows), device=DEVICE)].split(batch_size))[:-1]


@contextmanager
def allow_tf32() -> Iterator[None]:
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    yield
    torch.backends.cuda.matmul.fp32_precision = "ieee"


def measure_steps(train_batches: Callable[[list], object], batches: list) -> dict[str, float]:
    """Return the rows per second and the GPU's utilization, over two seconds after a warm-up."""
    batches = list(itertools.islice(itertools.cycle(batches), NUM_TIMED_STEPS))
    train_batches(batches)
    samples, is_done = [], threading.Event()

    def sample_utilization() -> None:
        while not is_done.wait(0.2):
            samples.append(torch.cuda.utilization())

    torch.cuda.synchronize()
    threading.Thread(target=sample_utilization).start()
    start_time, row_count = time.perf_counter(), 0
    while time.perf_counter() - start_time < 2:
        train_batches(batches)
        torch.cuda.synchronize()
        row_count += sum(map(len, batches))
    is_done.set()
    return {"rows_per_second": row_count // (time.perf_counter() - start_time), "utilization": int(np.median(samples))}


def create_trainer(dataset: Dataset, **settings: object) -> Trainer:
    config = ModelSpec.resolve("edgeselect").resolve_config(dataset, None, settings)
    assert config.trainer is not None
    return Trainer(initialize_task(dataset, config, DEVICE), config.trainer, {})


def measure_time_to_auc(dataset: Dataset, trainer: Trainer, setup_seconds: float) -> dict[str, float]:
    """Train DCNv2 to its best validation AUC, and graphrec until it has reached that, edge selection included."""
    start_time = time.perf_counter() - setup_seconds
    curve, validate = [], trainer.validate

    def record_validation(ends_epoch: bool) -> dict:
        log = validate(ends_epoch)
        curve.append((log["valid_auc"], time.perf_counter() - start_time))
        return log

    trainer.validate = record_validation  # type: ignore[method-assign]
    trainer.fit()
    start_time, peer, peer_curve = time.perf_counter(), DCNv2(dataset), []
    rows = torch.tensor(trainer.task.evaluator.validation_rows, device=DEVICE)
    with allow_tf32():
        while len(peer_curve) < 3 or max(peer_curve) in peer_curve[-3:]:
            batches = peer.shuffle(trainer.config.batch_size)
            for chunk in np.array_split(np.arange(len(batches)), trainer.num_chunks):
                peer.train_batches([batches[index] for index in chunk])
                with torch.no_grad():
                    auc = roc_auc_score(peer.label[rows].cpu(), peer(rows).cpu())
                peer_curve.append((auc, time.perf_counter() - start_time))
    peer_auc, peer_seconds = max(peer_curve)
    seconds = next((seconds for auc, seconds in curve if auc >= peer_auc), np.nan)
    return {
        "dcnv2_auc": peer_auc,
        "dcnv2_seconds": peer_seconds,
        "seconds": seconds,
        "setup_seconds": setup_seconds,
        "final_auc": max(curve)[0],
    }


def main(rows: int = 4_000_000, precision: str = "auto") -> None:
    """Print both models' throughput at each batch size, and their time to the same AUC."""
    dataset = graphrec.build(pl.concat([generate_clicks(start, 500_000, rows) for start in range(0, rows, 500_000)]))
    start_time, trainer = time.perf_counter(), create_trainer(dataset, precision=precision)
    times = measure_time_to_auc(dataset, trainer, time.perf_counter() - start_time)
    print(torch.cuda.get_device_name(), times, flush=True)
    task, peer = trainer.task, DCNv2(dataset)
    for batch_size in BATCH_SIZES:
        batches = task.sampler.get_train_batches(np.random.default_rng(0), batch_size)
        with allow_tf32():
            results = {"dcnv2": measure_steps(peer.train_batches, peer.shuffle(batch_size))}
        for name, is_compiled in [("edgeselect", False), ("compile=true", True)]:
            config = trainer.config.model_copy(update={"batch_size": batch_size, "compile": is_compiled})
            step = TrainingStep(task, trainer.online_model, config, len(batches))
            results[name] = measure_steps(lambda x, step=step: list(step.run(x)), batches)
        print(f"batch_size {batch_size}: {results}", flush=True)


if __name__ == "__main__":
    run_command(main)
