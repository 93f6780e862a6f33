"""The training loop of every neural model."""

import copy
import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.progress import track

from graphrec.console import console, format_metrics
from graphrec.errors import TrainingError
from graphrec.models.config import TrainerConfig
from graphrec.tasks import Task
from graphrec.training import distributed
from graphrec.training.checkpoint import TrainerState, Weights, load_checkpoint, save_checkpoint
from graphrec.training.step import TrainingStep

logger = logging.getLogger(__name__)

ROWS_PER_VALIDATION = 1_000_000  # A longer epoch is validated and saved in chunks,
MAX_VALIDATIONS_PER_EPOCH = 16  # up to this many.
EMA_UPDATES_PER_VALIDATION = 16
MAX_LOSS = 1e3  # A higher mean loss counts as divergence.

type EpochLog = dict[str, Any]


class Trainer:
    """Trains a copy of `task.model`, and leaves in `task.model` the weight average that validated best.

    Each chunk of an epoch seeds its own randomness, so a resumed run equals an uninterrupted one.

    Args:
        identity: The model's name, flat settings and dataset fingerprint, which a resumed checkpoint must match.
        checkpoint_path: The file to update after each validation.
        on_epoch_end: Receives each epoch's log, and stops training by returning True.
    """

    def __init__(
        self,
        task: Task,
        config: TrainerConfig,
        identity: dict[str, Any],
        checkpoint_path: Path | None = None,
        on_epoch_end: Callable[[EpochLog], bool | None] = lambda log: None,
    ) -> None:
        self.task, self.config, self.state = task, config, TrainerState(identity)
        self.checkpoint_path, self.on_epoch_end = checkpoint_path, on_epoch_end
        self.callbacks = task.create_callbacks()
        for callback in self.callbacks:
            callback.on_train_start()
        distributed.broadcast_module(task.model)  # Other hardware may round differently, and so select other edges.
        self.online_model = copy.deepcopy(task.model).train()
        num_samples = len(task.sampler.train_samples)
        num_batches = math.ceil(num_samples / config.batch_size)
        num_chunks = num_samples * task.sampler.rows_per_sample // ROWS_PER_VALIDATION
        self.num_chunks = int(np.clip(num_chunks, 1, min(MAX_VALIDATIONS_PER_EPOCH, num_batches)))
        self.step = TrainingStep(task, self.online_model, config, num_batches)
        self.selected_weights: Weights = {}
        self.saved_validation, self.next_save_time = 0, 0.0

    @property
    def has_converged(self) -> bool:
        return self.state.bad_validation_count >= self.config.patience

    @property
    def best_epoch(self) -> int:
        return math.ceil((self.state.selected_validation or self.state.validation_count) / self.num_chunks)

    def resume(self, path: Path) -> None:
        is_main = distributed.is_main_process()
        checkpoint = load_checkpoint(path, self.state.identity, self.task.model.task) if is_main else None
        self.state, groups = distributed.broadcast_object(checkpoint)
        self.online_model.load_state_dict(groups["online"])
        self.task.model.load_state_dict(groups["averaged"])
        self.step.optimizer.load_state_dict(groups.get("optimizer", {}))
        self.selected_weights = groups.get("selected", {})
        self.save()
        logger.info(f"Resuming after epoch {self.state.validation_count / self.num_chunks:g}.")

    def fit(self) -> None:
        for epoch in range(self.state.validation_count // self.num_chunks, self.config.epochs):
            if self.has_converged or self.on_epoch_end(self.run_epoch(epoch)):
                break
        if self.saved_validation != self.state.validation_count:
            self.save()
        if self.selected_weights:
            self.task.model.load_state_dict(self.selected_weights)
        for callback in self.callbacks:
            callback.on_train_end()

    def run_epoch(self, epoch: int) -> EpochLog:
        seed, state = self.task.model.config.seed, self.state
        batches = self.task.sampler.get_train_batches(np.random.default_rng([seed, epoch]), self.config.batch_size)
        if len(state.log) == epoch:
            state.log.append({"epoch": epoch + 1, "rows": 0, "seconds": 0.0, "loss": 0.0})
        log = state.log[epoch]
        for chunk in range(state.validation_count % self.num_chunks, self.num_chunks):
            seeds = np.random.SeedSequence([seed, epoch, chunk, distributed.get_rank()])
            torch.manual_seed(int(seeds.generate_state(1)[0]))
            start, stop = (len(batches) * index // self.num_chunks for index in (chunk, chunk + 1))
            self.train_chunk(batches[start:stop], log)
            log |= self.validate(ends_epoch=chunk + 1 == self.num_chunks)
            self.save_if_due()
            logger.info(format_metrics(log))
            if self.has_converged:
                break
        return log

    def train_chunk(self, batches: list[np.ndarray], log: EpochLog) -> None:
        start_time, stride = time.perf_counter(), max(1, len(batches) // EMA_UPDATES_PER_VALIDATION)
        totals = torch.zeros(2, dtype=torch.float64, device=self.online_model.device)
        description, is_hidden = f"epoch {log['epoch']}", not console.is_terminal
        steps = track(
            self.step.run(batches), description, len(batches), console=console, transient=True, disable=is_hidden
        )
        with distributed.exchange_tensors():
            for count, step_totals in enumerate(steps, 1):
                totals += step_totals
                if (len(batches) - count) % stride == 0:  # Infrequent, because reading a value synchronizes a GPU.
                    loss_sum, row_count = distributed.all_reduce_sum(totals).tolist()
                    if not (loss := loss_sum / max(row_count, 1)) < MAX_LOSS:
                        break
                    self.update_average(stride / len(batches))
            for model in (self.online_model, self.task.model):  # Each rank has its own batch-norm statistics.
                distributed.broadcast_tensors(model)
        self.validate_loss(loss, log["epoch"])
        log["loss"] = (log["loss"] * log["rows"] + loss_sum) / (log["rows"] + row_count)
        log["rows"] += int(row_count)
        log["seconds"] += time.perf_counter() - start_time

    def validate_loss(self, loss: float, epoch: int) -> None:
        if not loss < MAX_LOSS:
            message = f"Training diverged in epoch {epoch}: the loss is {loss:g}. "
            message += f"Lower the learning rate, as in `lr={min(self.config.lr / 10, 1e-3):g}`."
            if self.checkpoint_path and self.state.validation_count:
                message += f" The last good checkpoint is {self.checkpoint_path}; `resume` continues from it."
            raise TrainingError(message)

    @torch.no_grad()
    def update_average(self, chunk_fraction: float) -> None:
        """Move `task.model` towards the online model, which has trained for `chunk_fraction` of a chunk.

        `swa_utils.AveragedModel` has no way to average batch-norm statistics while copying the other buffers.
        """
        self.state.ema_update_count += 1
        window = self.config.ema_window
        rate = min(max(chunk_fraction / window, 2 / (self.state.ema_update_count + 1)), 1.0) if window else 1.0
        norms = [module for module in self.online_model.modules() if isinstance(module, torch.nn.BatchNorm1d)]
        statistics = [buffer for norm in norms for buffer in (norm.running_mean, norm.running_var)]
        averaged_ids = {id(tensor) for tensor in [*self.online_model.parameters(), *statistics]}
        average = self.task.model.state_dict()
        for name, value in self.online_model.state_dict(keep_vars=True).items():
            if id(value) in averaged_ids:
                average[name].lerp_(value, rate)
            else:
                average[name].copy_(value)

    def validate(self, ends_epoch: bool) -> EpochLog:
        """Evaluate the averaged weights, select them if they are the best, and run the callbacks."""
        evaluator, state = self.task.evaluator, self.state
        state.validation_count += 1
        metrics = evaluator.validate(distributed.map_shards) if len(evaluator.validation_rows) else {}
        metrics = distributed.broadcast_object(metrics)  # So that rounding cannot make ranks stop at different times.
        log = {f"valid_{name}": value for name, value in metrics.items()}
        if (value := metrics.get(evaluator.monitor)) is not None:
            epoch = state.validation_count / self.num_chunks
            min_improvement = evaluator.get_min_improvement(value, epoch) / self.num_chunks
            if state.update_best(-value if evaluator.maximize else value, min_improvement):
                self.selected_weights = {name: x.clone() for name, x in self.task.model.state_dict().items()}
        for callback in self.callbacks:
            log |= callback.get_log_values()
            callback.on_validation_end(self.online_model, ends_epoch)
        return log

    def save_if_due(self) -> None:
        """Skip checkpoints that would take over a tenth of the time, as large embeddings do on a GPU."""
        if (start_time := time.perf_counter()) >= self.next_save_time:
            self.save()
            self.next_save_time = start_time + 10 * (time.perf_counter() - start_time)

    def save(self) -> None:
        self.saved_validation = self.state.validation_count
        if self.checkpoint_path and distributed.is_main_process():
            groups = {"online": self.online_model.state_dict(), "averaged": self.task.model.state_dict()}
            groups |= {"selected": self.selected_weights, "optimizer": self.step.optimizer.state_dict()}
            save_checkpoint(self.checkpoint_path, self.state, groups)
