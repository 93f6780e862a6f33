"""Several models and seeds on one split."""

import hashlib
import json
import logging
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import t as student

from graphrec.data.dataset import Dataset
from graphrec.errors import InputError
from graphrec.io.storage import atomic_write, create_temporary_directory
from graphrec.settings import Settings, partition_settings, validate_keys
from graphrec.training.config import DATA_KEYS, ModelSpec, RunConfig
from graphrec.training.fitting import fit_task, initialize_task
from graphrec.training.sources import Data, DataSource
from graphrec.transforms.statistics import DatasetStatistics

logger = logging.getLogger(__name__)

NUM_BLOCKS = 20  # Of test rows. Their variation measures how much a difference depends on the rows.
PROGRESS_FILE = re.compile(r"[0-9a-f]{64}\.(json|checkpoint)")

type Record = dict[str, Any]


@dataclass
class Comparison:
    results: pd.DataFrame  # One row per model and seed.
    curves: pd.DataFrame  # One row per model, seed and epoch.
    configs: dict[str, Settings]
    metric: str  # The metric that ranks the models.
    blocks: pd.DataFrame  # That metric per model and seed, with a column for each block of test rows.

    @property
    def summary(self) -> pd.DataFrame:
        """One row per model, best first."""
        return summarize_results(self.results, self.blocks, self.metric)

    def summarize_models(self, models: list[str]) -> pd.DataFrame:
        return summarize_results(self.results[self.results["model"].isin(models)], self.blocks.loc[models], self.metric)

    def __repr__(self) -> str:
        return self.summary.to_string(index=False, float_format="{:.4f}".format)

    def _repr_html_(self) -> str:
        return self.summary.to_html(index=False, float_format="{:.4f}".format)


def compare_models(
    data: Data,
    out: Path,
    variants: Mapping[str, Settings],
    seeds: int,
    settings: Settings,
    config_path: Path | None,
    device: torch.device,
    overwrite: bool,
) -> Comparison:
    """Finished trainings are recorded in a directory beside `out`, so that the same call resumes an interrupted one."""
    if seeds < 1 or not variants:
        raise InputError("`models` needs at least one model, and `seeds` must be at least 1.")
    options, settings = partition_settings(settings, DATA_KEYS)
    source = DataSource(data, options, config_path)
    progress_directory = out.resolve().with_name(f".{out.resolve().name}.progress")
    with (
        atomic_write(out, overwrite, artifact_type="comparison", input_paths=source.inputs) as directory,
        create_temporary_directory(directory.parent) as temporary_directory,
    ):
        records = []
        for label, dataset, config in list(_plan_trainings(source, variants, settings, temporary_directory)):
            for seed in range(config.model.seed, config.model.seed + seeds):
                logger.info(f"\n{label}, seed {seed}")
                record = _load_or_train(dataset, config.update({"seed": seed}), device, progress_directory)
                records.append({"label": label, "seed": seed} | record)
        comparison = _collect_records(records)
        _save_comparison(comparison, directory)
    for path in progress_directory.iterdir():
        if PROGRESS_FILE.fullmatch(path.name):
            path.unlink()
    with suppress(OSError):  # It holds files that graphrec did not write.
        progress_directory.rmdir()
    return comparison


def _plan_trainings(
    source: DataSource, variants: Mapping[str, Settings], shared: Settings, temporary_directory: Path
) -> Iterator[tuple[str, Dataset, RunConfig]]:
    """A shared setting applies to the models that have it. Only a preset's data options need another dataset."""
    specs = {
        label: ModelSpec.resolve(settings.get("model", label), source.task) for label, settings in variants.items()
    }
    keys = {
        label: [*spec.keys, *(["preset"] if shared.get("preset") in spec.presets else [])]
        for label, spec in specs.items()
    }
    validate_keys(shared, (key for model_keys in keys.values() for key in model_keys), "any of these models")
    if len({spec.model_class.task for spec in specs.values()}) > 1:
        raise InputError(f"The models {', '.join(variants)} are for different tasks. Pass `models` of one task.")
    datasets: dict[str, Dataset] = {}
    for label, spec in specs.items():
        settings = partition_settings(shared, keys[label])[0] | variants[label]
        settings.pop("model", None)
        preset = settings.pop("preset", None)
        if (data_key := str(spec.get_preset(preset)[0])) not in datasets:
            datasets[data_key] = source.load(temporary_directory, spec, preset)[0]
        statistics = DatasetStatistics.from_dataset(dataset := datasets[data_key])
        inputs = {} if preset else spec.model_class.get_comparison_settings(statistics)
        yield label, dataset, spec.resolve_config(dataset, preset, inputs | settings)


def _load_or_train(dataset: Dataset, config: RunConfig, device: torch.device, progress_directory: Path) -> Record:
    path = progress_directory / f"{hashlib.sha256(json.dumps(config.get_identity(dataset)).encode()).hexdigest()}.json"
    if not path.exists():
        start_time, checkpoint = time.perf_counter(), path.with_suffix(".checkpoint")
        task = initialize_task(dataset, config, device)
        evaluator, metric = task.evaluator, task.evaluator.primary_metric
        if not len(evaluator.test_rows):
            raise InputError("There are no held-out rows to compare on. Pass more rows, or another `split`.")
        run = fit_task(task, config, checkpoint, checkpoint if checkpoint.exists() else None)
        seconds = max(time.perf_counter() - start_time, run.training_log["seconds"].sum())
        results = evaluator.evaluate_rows(evaluator.test_rows)
        blocks = results.groupby(np.random.default_rng(0).permutation(len(results)) % NUM_BLOCKS)
        record = run.manifest | {"metrics": evaluator.compute_metrics(results), "seconds": seconds, "metric": metric}
        record["blocks"] = [evaluator.compute_metrics(block)[metric] for _, block in blocks]
        with atomic_write(path, overwrite=True) as temporary_path:
            temporary_path.write_text(json.dumps(record | {"epochs": run.training_log.to_dict("records")}))
        checkpoint.unlink(missing_ok=True)
    return json.loads(path.read_text())


def _collect_records(records: list[Record]) -> Comparison:
    runs = [({"model": record["label"], "seed": record["seed"]}, record) for record in records]
    results = pd.DataFrame([key | record["metrics"] | {"seconds": record["seconds"]} for key, record in runs])
    curves = pd.DataFrame([key | log for key, record in runs for log in record["epochs"]])
    blocks = pd.DataFrame([record["blocks"] for record in records], results["model"], dtype=float)
    configs = {record["label"]: {"model": record["model"]} | record["config"] for record in reversed(records)}
    return Comparison(results, curves, configs, records[0]["metric"], blocks)


def summarize_results(results: pd.DataFrame, blocks: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return means over the seeds, with a 95% confidence interval for each model's difference from the best.

    The interval pairs the models on each block of rows, and adds the uncertainty of both means over the seeds.
    """
    by_model = results.drop(columns="seed").set_index("model").astype(float).groupby("model", sort=False)
    means, by_block = by_model.mean(), blocks.groupby(level=0).mean()
    means = means.sort_values(metric, ascending=False, kind="stable")
    best, seed_variance = means.index[0], by_model[metric].sem().fillna(0) ** 2
    differences = by_block - by_block.loc[best]
    error = np.sqrt(differences.sem(axis=1) ** 2 + seed_variance + seed_variance[best])
    margin = (student.ppf(0.975, NUM_BLOCKS - 1) * error).where(error.index != best, 0.0)
    difference = means[metric] - means[metric][best]
    columns = {metric: means[metric], "spread": by_model[metric].std(), "gap": difference}
    columns |= {"gap_low": difference - margin, "gap_high": difference + margin}
    return pd.DataFrame(columns, means.index).join(means.drop(columns=[metric, "rows"])).reset_index()


def _save_comparison(comparison: Comparison, directory: Path) -> None:
    from matplotlib.figure import Figure

    for name in ("results", "summary", "curves"):
        getattr(comparison, name).to_csv(directory / f"{name}.csv", index=False)
    (directory / "configs.json").write_text(json.dumps(comparison.configs, indent=1))
    figure = Figure((8, 4.5), layout="constrained")
    axes, curves = figure.subplots(), comparison.curves
    if metric := next((name for name in curves if name.startswith("valid_")), None):
        for index, (label, logs) in enumerate(curves.groupby("model", sort=False)):
            mean = logs.groupby("epoch")[metric].mean()
            axes.plot(mean, marker="os^D"[index % 4], markersize=3, label=str(label).replace("$", r"\$"))
        axes.set(xlabel="epoch", ylabel=f"{metric} (mean of the seeds)")
        figure.legend(loc="outside right upper")
    figure.savefig(directory / "curves.png", dpi=150)
