"""From a model's name and flat settings to its class and configs."""

import pkgutil
from dataclasses import dataclass

from graphrec.data.config import DataConfig
from graphrec.data.dataset import Dataset
from graphrec.errors import InputError
from graphrec.models import DEFAULT_MODELS, MODELS, get_models
from graphrec.models.base import Model
from graphrec.models.config import ModelConfig, TrainerConfig
from graphrec.settings import Settings, get_keys, partition_settings, validate_config, validate_keys
from graphrec.transforms.statistics import DatasetStatistics, get_repeat_fraction

DATA_KEYS, TRAINER_KEYS = get_keys(DataConfig), get_keys(TrainerConfig)
MAX_REPEAT_FRACTION = 0.01  # Below this, `exclude_seen` defaults to true.

type ModelReference = str | type[Model]  # A registered name, "package.module:Class", or the class.


@dataclass(frozen=True)
class ModelSpec:
    """A model class and the name under which a run stores it."""

    name: str
    model_class: type[Model]

    @classmethod
    def resolve(cls, model: ModelReference, task: str | None = None) -> "ModelSpec":
        """`task` selects among the models that share a name."""
        if isinstance(model, str):
            if model in MODELS:
                return cls(model, get_models(task)[model])
            if ":" not in model:
                raise InputError(f"There is no model {model!r}. Choose {', '.join(MODELS)} or package.module:Class.")
            try:
                model = pkgutil.resolve_name(model)
            except (ImportError, AttributeError, ValueError) as error:
                raise InputError(f"Cannot import `model={model}`: {error}.") from None
        if not (isinstance(model, type) and issubclass(model, Model) and hasattr(model, "task")):
            raise InputError(f"`model` is {model!r}. Pass a subclass of a task's base model, such as ClickModel.")
        names = (name for name, registered in get_models(model.task).items() if registered is model)
        return cls(next(names, f"{model.__module__}:{model.__qualname__}"), model)

    @property
    def keys(self) -> list[str]:
        return [*get_keys(self.model_class.Settings), *(TRAINER_KEYS if self.model_class.uses_gradients else [])]

    @property
    def presets(self) -> dict[str, Settings]:
        presets = {"paper": self.model_class.paper, "fast": self.model_class.fast}
        return {name: settings for name, settings in presets.items() if settings is not None}

    def get_preset(self, preset: str | None) -> tuple[Settings, Settings]:
        """Return the data options and the other settings of `preset`."""
        if preset is None:
            return {}, {}
        if preset not in self.presets:
            choices = "".join(f", or pass `preset={name}`" for name in self.presets)
            raise InputError(f"The model {self.name} has no preset {preset!r}. Leave out `preset`{choices}.")
        return partition_settings(self.presets[preset], DATA_KEYS)

    def create_config(self, settings: Settings) -> "RunConfig":
        validate_keys(settings, self.keys, f"the model {self.name}")
        trainer_settings, model_settings = partition_settings(settings, TRAINER_KEYS)
        trainer = validate_config(TrainerConfig, trainer_settings) if self.model_class.uses_gradients else None
        return RunConfig(self, validate_config(self.model_class.Settings, model_settings), trainer)

    def resolve_config(
        self, dataset: Dataset, preset: str | None, settings: Settings, stored: Settings | None = None
    ) -> "RunConfig":
        """Combine, in rising priority, the defaults, a resumed run's `stored` settings, `preset`, `settings`."""
        if self.model_class.task != (task := dataset.schema.task):
            raise InputError(
                f"The model {self.name} is for the task {self.model_class.task}, and this dataset for {task}. "
                f"Choose one of {', '.join(name for name, model in get_models(task).items() if model.task == task)}."
            )
        defaults = self.model_class.defaults(statistics := DatasetStatistics.from_dataset(dataset))
        config = self.create_config(defaults | (stored or {}) | self.get_preset(preset)[1] | settings)
        if not stored:  # A resumed training keeps its settings.
            self.model_class.validate_settings(statistics, config.model)
        if config.model.exclude_seen is None:
            return config.update({"exclude_seen": get_repeat_fraction(dataset) < MAX_REPEAT_FRACTION})
        if "exclude_seen" in settings and config.model.exclude_seen and not dataset.has_interactions:
            raise InputError("`exclude_seen` has no effect without `user` and `item` columns. Leave it out.")
        return config


@dataclass(frozen=True)
class RunConfig:
    """All that defines a training besides its dataset. `trainer` is None for a model without gradients."""

    spec: ModelSpec
    model: ModelConfig
    trainer: TrainerConfig | None

    @property
    def name(self) -> str:
        return self.spec.name

    def to_settings(self) -> Settings:
        configs = filter(None, [self.trainer, self.model])
        return {key: value for config in configs for key, value in config.model_dump(mode="json").items()}

    def update(self, settings: Settings) -> "RunConfig":
        return self.spec.create_config(self.to_settings() | settings)

    def get_identity(self, dataset: Dataset) -> Settings:
        """Return what a checkpoint must share with the training that resumes from it."""
        return {"model": self.name, "data": dataset.fingerprint} | self.to_settings()


def separate_settings(settings: Settings, spec: ModelSpec | None) -> tuple[Settings, Settings]:
    """Return the data options and the other settings. Unknown keys raise before any table is read."""
    specs = [spec] if spec else map(ModelSpec.resolve, DEFAULT_MODELS.values())
    known_keys = [*DATA_KEYS, *(key for candidate in specs for key in candidate.keys)]
    validate_keys(settings, known_keys, f"the model {spec.name}" if spec else "the default models")
    return partition_settings(settings, DATA_KEYS)
