"""One optimizer for a whole model: row-sparse for the embeddings, and fused AdamW for the rest."""

import torch
from torch import Tensor

from graphrec.models.base import Model
from graphrec.models.config import TrainerConfig
from graphrec.nn import FieldEmbedding, FirstOrder
from graphrec.training import distributed

FAST_LR_FACTOR = 3.0


class RowAdagrad:
    """Adagrad on the rows that a batch touched, with one accumulator per row and the embedding's Gaussian prior.

    Args:
        num_batches: Per epoch. A row's prior is spread over the batches that are expected to contain it.
        loss_scale: Converts a batch's mean loss to its sum, which the prior is relative to.
    """

    def __init__(self, embedding: FieldEmbedding, lr: float, num_batches: int, loss_scale: float) -> None:
        self.embedding, self.lr, self.loss_scale = embedding, lr * embedding.config.lr_factor, loss_scale
        self.prior_fraction = 1 / (num_batches * -torch.expm1(-embedding.counts.clamp(min=1) / num_batches))
        self.last_position = torch.empty_like(embedding.counts, dtype=torch.int64)

    def deduplicate(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return `rows.unique(return_inverse=True)` in any order, without sorting.

        On a GPU the first result has a static length. It is filled up with row 0, the padding, whose vector stays 0.
        """
        position = torch.arange(len(rows), device=rows.device)
        last = self.last_position.scatter_(0, rows, position).index_select(0, rows)
        counts = (last == position).cumsum(0)
        size = int(counts[-1]) if rows.is_cpu else min(len(rows), len(self.last_position))
        inverse = counts.index_select(0, last) - 1
        return rows.new_zeros(size).scatter_(0, inverse, rows), inverse

    def step(self, rows: Tensor, gradients: Tensor) -> None:
        embedding, weight = self.embedding, self.embedding.weight
        rows, inverse = self.deduplicate(rows)
        values = weight.index_select(0, rows)
        l2 = embedding.l2_per_field.index_select(0, torch.bucketize(rows, embedding.offsets, right=True) - 1)
        decay = l2 * self.prior_fraction.index_select(0, rows)
        # The `alpha` of `index_add_` would make it up to ten times slower on a CPU.
        gradient = (values * decay.unsqueeze(1)).index_add_(0, inverse, gradients * self.loss_scale)
        state_sum = embedding.adagrad_state_sum.index_select(0, rows) + gradient.square().mean(1)
        embedding.adagrad_state_sum.index_copy_(0, rows, state_sum)
        weight.index_copy_(0, rows, values.addcdiv_(gradient, state_sum.sqrt().add_(1e-6).unsqueeze(1), value=-self.lr))


class Optimizer:
    def __init__(self, model: Model, config: TrainerConfig, num_batches: int, loss_scale: float) -> None:
        self.embeddings = embeddings = [module for module in model.modules() if isinstance(module, FieldEmbedding)]
        for embedding in embeddings:
            embedding.lookups = []
        uses_adam = [e for e in embeddings if config.embedding_optimizer == "adam" and not isinstance(e, FirstOrder)]
        self.adagrads = {
            e: RowAdagrad(e, config.embedding_lr, num_batches, loss_scale) for e in embeddings if e not in uses_adam
        }
        sparse, fast = {embedding.weight for embedding in embeddings}, set(model.collect_fast_parameters())
        self.dense = [
            parameter for parameter in model.parameters() if parameter.requires_grad and parameter not in sparse
        ]
        groups = [
            {"params": [p for p in self.dense if p not in fast], "weight_decay": config.weight_decay},
            {"params": [p for p in self.dense if p in fast], "lr": config.lr * FAST_LR_FACTOR},
        ]
        dense_adam = torch.optim.AdamW(
            groups, config.lr, weight_decay=0, fused=True, capturable=model.device.type == "cuda"
        )
        self.adams: list[torch.optim.Optimizer] = [dense_adam]
        if uses_adam:
            self.adams.append(torch.optim.SparseAdam([embedding.weight for embedding in uses_adam], config.lr))

    @torch.no_grad()
    def step_embeddings(self) -> None:
        """Average the embeddings' gradients over the processes. Apply them, or leave them to `step_adams`."""
        for embedding in self.embeddings:
            lookups = [
                (rows.flatten(), x.grad.flatten(0, -2)) for rows, x in embedding.lookups or [] if x.grad is not None
            ]
            embedding.lookups = []
            lookups = lookups or [(embedding.offsets[:0], embedding.weight[:0])]  # Other ranks may have some.
            rows, gradients = (x[0] if len(x) == 1 else torch.cat(x) for x in zip(*lookups, strict=True))
            rows, gradients = distributed.gather_row_gradients(rows, gradients)
            if not len(rows):
                continue
            if embedding in self.adagrads:
                self.adagrads[embedding].step(rows, gradients)
            else:
                shape = embedding.weight.shape
                embedding.weight.grad = torch.sparse_coo_tensor(rows[None], gradients, shape, check_invariants=False)

    @torch.no_grad()
    def step_adams(self) -> None:
        distributed.average_gradients(self.dense)
        for adam in self.adams:
            adam.step()
            adam.zero_grad()

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{index}.{parameter}.{key}": torch.as_tensor(value)
            for index, adam in enumerate(self.adams)
            for parameter, state in adam.state_dict()["state"].items()
            for key, value in state.items()
        }

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        states: list[dict[int, dict]] = [{} for _ in self.adams]
        for name, value in state.items():
            index, parameter, key = name.split(".")
            states[int(index)].setdefault(int(parameter), {})[key] = value if value.is_floating_point() else int(value)
        for adam, adam_state in zip(self.adams, states, strict=True):
            adam.load_state_dict(adam.state_dict() | {"state": adam_state})
