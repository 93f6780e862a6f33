"""One optimization step: sample, forward, backward, update. On a GPU it is replayed as a CUDA graph where possible."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from graphrec.graph import GraphBatch
from graphrec.models.base import Model
from graphrec.models.config import TrainerConfig
from graphrec.tasks import Task
from graphrec.training import distributed
from graphrec.training.device import create_autocast, get_free_bytes, prefetch
from graphrec.training.optimizer import Optimizer

NUM_WARMUP_STEPS = 3
MIN_BATCH_FILL = 0.95


class TrainingStep:
    def __init__(self, task: Task, model: Model, config: TrainerConfig, num_batches: int) -> None:
        self.task, self.model, self.config = task, model, config
        self.optimizer = Optimizer(model, config, num_batches, config.batch_size * task.sampler.rows_per_sample)
        self.graphed_step: GraphedStep | None = None
        is_capturable = model.has_static_shapes and config.embedding_optimizer == "adagrad"
        if model.device.type == "cuda" and is_capturable and distributed.get_world_size() == 1:
            sample = task.create_resident_sampler(get_free_bytes(model.device) / 4)
            self.graphed_step = sample and GraphedStep(self.create_resident_step(sample))

    def update(self, batch: GraphBatch, loss_factor: float = 1.0) -> Tensor:
        """Take a step, and return the batch's loss sum and row count."""
        totals = self.update_embeddings(batch, loss_factor)
        self.optimizer.step_adams()
        return totals

    def update_embeddings(self, batch: GraphBatch, loss_factor: float = 1.0) -> Tensor:
        with create_autocast(self.config.precision, self.model):
            losses = self.task.compute_loss(self.model, batch)
        distributed.reduce_losses(losses, is_padding=not loss_factor).backward()
        self.optimizer.step_embeddings()
        return torch.stack([losses.detach().sum(), losses.new_full((), len(losses))]) * bool(loss_factor)

    def create_resident_step(
        self, sample: Callable[[Tensor], GraphBatch], backend: str | Callable = "inductor"
    ) -> Callable[[Tensor], Tensor]:
        """Return `update` as a function of row indices. With `config.compile`, full batches take fused kernels.

        Dynamo cannot trace `FieldEmbedding.lookups`, so `make_fx` first records the operators of one real step.
        """
        compiled_step: Callable | None = None

        def compute_gradients(indices: Tensor) -> tuple[Tensor, list[Tensor | None]]:
            return self.update_embeddings(sample(indices)), [parameter.grad for parameter in self.optimizer.dense]

        def step(indices: Tensor) -> Tensor:
            nonlocal compiled_step
            if not self.config.compile or len(indices) != self.config.batch_size:
                return self.update(sample(indices))
            if compiled_step is None:
                graph = make_fx(compute_gradients)(indices)
                compiled_step = torch.compile(graph, fullgraph=True, dynamic=False, backend=backend)
            with torch.no_grad():
                totals, gradients = compiled_step(indices.clone())
            for parameter, gradient in zip(self.optimizer.dense, gradients, strict=True):
                parameter.grad = gradient
            self.optimizer.step_adams()
            return totals

        return step

    def run(self, batches: list[np.ndarray]) -> Iterator[Tensor]:
        """Yield the result of `update` for this process's shard of each batch."""
        device = self.model.device
        if self.graphed_step:
            sizes = [len(batch) for batch in batches]
            if (
                min(sizes) >= MIN_BATCH_FILL * self.config.batch_size
            ):  # Repeat a few rows, so that one graph serves all.
                sizes = [self.config.batch_size] * len(batches)
            indices = torch.from_numpy(np.resize(np.concatenate(batches), sum(sizes))).to(device)
            return map(self.graphed_step, indices.split(sizes))

        def sample(indices: np.ndarray) -> tuple[GraphBatch, float]:
            shard, loss_factor = distributed.get_shard(indices)
            return self.task.sampler.sample_train(shard).to(device), loss_factor

        # On a CPU, the step itself occupies every core.
        return (self.update(*arguments) for arguments in (map if device.type == "cpu" else prefetch)(sample, batches))


class GraphedStep:
    """Records `step(indices)` once per batch size, and replays its kernels without Python or launch overhead."""

    def __init__(self, step: Callable[[Tensor], Tensor]) -> None:
        self.step, self.stream, self.pool = step, torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self.call_counts: Counter[int] = Counter()
        self.graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}

    def __call__(self, indices: Tensor) -> Tensor:
        size = len(indices)
        self.call_counts[size] += 1
        if self.call_counts[size] <= NUM_WARMUP_STEPS:  # Real steps, which also create the optimizer's state.
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                result = self.step(indices)
            torch.cuda.current_stream().wait_stream(self.stream)
            return result
        if size not in self.graphs:
            graph, static_indices = torch.cuda.CUDAGraph(), indices.clone()
            with torch.cuda.graph(graph, self.pool, self.stream):
                self.graphs[size] = graph, static_indices, self.step(static_indices)
        graph, static_indices, result = self.graphs[size]
        static_indices.copy_(indices)
        graph.replay()
        return result
