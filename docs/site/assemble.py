"""Collect the site's pages in a directory: the manual, and the references that are generated from the code."""

import importlib
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml
from pydantic.fields import FieldInfo

import graphrec
from graphrec.data.config import DataConfig
from graphrec.demo import example
from graphrec.export.dgl import DEFAULT_NODE_TYPE, decompose_graph
from graphrec.models import DEFAULT_MODELS, MODELS
from graphrec.models.config import TrainerConfig
from graphrec.serving import ServerConfig

ROOT = Path(__file__).parents[2]
ROOT_PAGES = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md", "CHANGELOG.md": "changelog.md"}
API_MODULES = [
    "graphrec",
    "graphrec.nn",
    "graphrec.models",
    "graphrec.serving",
    "graphrec.export.dgl",
    "graphrec.export.dgl_csv",
]


def generate_api_page() -> Iterator[str]:
    yield "# Python API"
    documented = set()
    for module in map(importlib.import_module, API_MODULES):
        yield f"## {module.__name__}"
        for name in module.__all__:
            value = getattr(module, name)
            if hasattr(value, "__qualname__") and value.__module__.startswith("graphrec") and value not in documented:
                documented.add(value)
                yield f"::: {value.__module__}.{value.__qualname__}"


def generate_cli_page() -> Iterator[str]:
    command = [sys.executable, "-m", "typer", "--app", "app", "graphrec.cli", "utils", "docs", "--name", "graphrec"]
    yield subprocess.run([*command, "--title", "Command line"], check=True, stdout=subprocess.PIPE, text=True).stdout


def generate_settings_page() -> Iterator[str]:
    yield "# Settings"
    yield "Give a setting as a keyword in Python, with `--set KEY=VALUE`, or in a `--config` file."
    yield "These are the declared defaults. A model may derive others from the data, and a run stores the values used."
    yield from ("## Data", format_settings(DataConfig.model_fields.items()))
    trainer_fields = TrainerConfig.model_fields
    yield from ("## Training", format_settings(trainer_fields.items()))
    yield from ("## Server", format_settings(ServerConfig.model_fields.items()))
    for task in DEFAULT_MODELS:
        yield f"## Models for {task}"
        for name, model in MODELS.items():
            if model.task == task:
                fields = model.Settings.model_fields.items()
                own_fields = [(key, field) for key, field in fields if repr(field) != repr(trainer_fields.get(key))]
                yield from (f"### {name}", format_settings(own_fields) if own_fields else "No settings of its own.")


def format_settings(fields: Iterable[tuple[str, FieldInfo]]) -> str:
    rows = ["| Key | Type | Default | Description |", "|---|---|---|---|"]
    for name, field in fields:
        annotation = field.annotation.__name__ if isinstance(field.annotation, type) else str(field.annotation)
        annotation = re.sub(r"\b(\w+\.)+(?=[A-Za-z])", "", annotation)
        default = "required" if field.is_required() else f"`{field.get_default(call_default_factory=True)!r}`"
        description = (field.description or "").replace("|", r"\|")
        rows.append(f"| `{field.alias or name}` | `{annotation}` | {default} | {description} |")
    return "\n".join(rows)


def generate_graphs_page() -> Iterator[str]:
    yield "# Graph types"
    yield "The node and edge types of `dataset[i]` on each task's demo data, with their attributes in parentheses."
    for task in DEFAULT_MODELS:
        dataset = graphrec.build(example(task, rows=2000).table, task=task)
        yield f"## {task}"
        yield "\n".join(["```mermaid", "flowchart LR", *format_graph(dataset[len(dataset) - 1]), "```"])


def format_graph(data: object, prefix: str = "node") -> Iterator[str]:
    """Mermaid statements for the types of a PyG graph and of the graphs nested in it."""
    parts = decompose_graph(data)
    node_ids = {node_type: f"{prefix}{index}" for index, node_type in enumerate(parts.node_counts)}

    def format_label(name: str, key: object) -> str:
        return f'"{name} ({", ".join(parts.attributes[key])})"' if parts.attributes[key] else f'"{name}"'

    for node_type, node_id in node_ids.items():
        yield f"{node_id}[{format_label('field' if node_type == DEFAULT_NODE_TYPE else node_type, node_type)}]"
    for edge_type in parts.edge_indices:
        source, relation, target = edge_type
        label = format_label("interacts" if source == DEFAULT_NODE_TYPE else relation, edge_type)
        yield f"{node_ids[source]} -->|{label}| {node_ids[target]}"
    for name, value in parts.graph_data.items():
        if hasattr(value, "stores"):
            yield from (f"subgraph {name}", *format_graph(value, name), "end")


def assemble_site(output_directory: Path) -> None:
    pages = output_directory / "pages"
    shutil.rmtree(pages, ignore_errors=True)
    shutil.copytree(ROOT / "docs", pages, ignore=shutil.ignore_patterns("site"))
    manual = sorted(page.relative_to(pages).as_posix() for page in pages.rglob("*.md"))
    for source, target in ROOT_PAGES.items():
        shutil.copy(ROOT / source, pages / target)
    for page in pages.rglob("*.md"):  # links are written for the repository's layout
        text = page.read_text(encoding="utf-8").replace("](docs/", "](")
        for source, target in ROOT_PAGES.items():
            text = text.replace(f"]({source}", f"]({target}").replace(f"../{source}", target)
        page.write_text(text, encoding="utf-8")

    references = {
        "reference/cli.md": generate_cli_page,
        "reference/api.md": generate_api_page,
        "reference/settings.md": generate_settings_page,
        "reference/graphs.md": generate_graphs_page,
    }
    (pages / "reference").mkdir(exist_ok=True)
    for name, generate_page in references.items():
        (pages / name).write_text("\n\n".join(generate_page()) + "\n", encoding="utf-8")

    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    manual.sort(
        key=lambda name: readme.rfind(f"(docs/{name})") % (len(readme) + 1)
    )  # as README lists them, others last
    home, *project = ROOT_PAGES.values()
    navigation = [{"Overview": home}, {"Manual": manual}, {"Reference": list(references)}, {"Project": project}]
    config = (ROOT / "docs/site/mkdocs.yml").read_text(encoding="utf-8") + yaml.safe_dump({"nav": navigation})
    (output_directory / "mkdocs.yml").write_text(config, encoding="utf-8")


if __name__ == "__main__":
    assemble_site(Path(sys.argv[1]))
