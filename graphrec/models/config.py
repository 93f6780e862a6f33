"""The base configs. A field's `alias`, where it has one, is the key by which users set it."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class StrictConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, serialize_by_alias=True)


class TrainerConfig(StrictConfig):
    """The settings of gradient descent."""

    epochs: int = Field(40, ge=1, description="The maximum number of epochs")
    patience: int = Field(3, ge=1, description="Validations without improvement before early stopping")
    batch_size: int = Field(1024, ge=1, description="Samples per batch, over all processes")
    lr: float = Field(3e-3, gt=0, description="Learning rate of the dense weights, under AdamW")
    weight_decay: float = Field(0.0, ge=0, description="Weight decay of the dense weights")
    embedding_lr: float = Field(0.1, gt=0, alias="table_lr", description="Learning rate of the embeddings' Adagrad")
    embedding_optimizer: Literal["adagrad", "adam"] = Field(
        "adagrad", alias="table_optimizer", description="Row-sparse Adagrad, or sparse Adam at `lr`"
    )
    ema_window: float = Field(1.0, ge=0, alias="average", description="Weight averaging window, in validations")
    precision: Literal["auto", "float32", "bfloat16"] = Field("auto", description="Of matrix products in training")
    compile: bool = Field(False, description="Fuse the kernels of a click model's step on a GPU")


class ModelConfig(StrictConfig):
    """The settings of a model. Each model subclasses it."""

    seed: int = Field(0, ge=0, lt=2**63, description="Seeds initialization and training")
    exclude_seen: bool | None = Field(
        None, description="Do not recommend a user's earlier items. Default: true if under 1% of training rows repeat"
    )


class AttentionConfig(ModelConfig):
    dim: int
    heads: int = Field(2, ge=1, description="Attention heads")

    @model_validator(mode="after")
    def _validate_heads(self) -> Self:
        if self.dim % self.heads:
            raise ValueError(f"`dim={self.dim}` is not a multiple of `heads={self.heads}`. Change one of them")
        return self


class RankingConfig(ModelConfig):
    sampled_metrics: bool = Field(False, description="Also rank each target among 100 sampled items")
