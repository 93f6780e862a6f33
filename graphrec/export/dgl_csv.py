"""A dataset's graphs in DGL's CSVDataset format. Writing it needs no DGL."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import yaml
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from graphrec.errors import InputError
from graphrec.export.dgl import EdgeType, decompose_graph
from graphrec.io.manifest import write_manifest
from graphrec.io.storage import atomic_write

__all__ = ["write_csv_dataset"]

GRAPHS_PER_CHUNK = 256
# The underscore keeps these columns apart from attributes such as `node_id`.
NODE_FIELDS = {"graph_id_field": "_graph_id", "node_id_field": "_node_id"}
EDGE_FIELDS = {"graph_id_field": "_graph_id", "src_id_field": "_src_id", "dst_id_field": "_dst_id"}
type Columns = dict[str, np.ndarray]
type Shapes = dict[str, tuple[int, ...]]


class Table(NamedTuple):
    """One CSV file: that of a node type, of an edge type, or of the graphs if `element_type` is None."""

    directory: Path
    element_type: str | EdgeType | None


def write_csv_dataset(
    dataset: Any, out: str | Path, rows: int | Iterable[int] | None = None, overwrite: bool = False
) -> None:
    """Write `dataset[row]` for each of `rows` as a directory that `dgl.data.CSVDataset` loads.

    Args:
        dataset: A `GraphDataset`, or any sequence of PyG `Data` or `HeteroData`.
        out: The output directory. A nested graph, such as `history`, becomes a CSVDataset in a subdirectory.
        rows: Row indices, or a count of leading rows. Default: all rows.
        overwrite: Replace an existing output.
    """
    indices = _resolve_rows(rows, len(dataset))
    inputs = [getattr(dataset, "directory", None)]
    with atomic_write(out, overwrite, artifact_type="DGL dataset", input_paths=inputs) as temporary_directory:
        shapes = _measure_shapes(dataset, indices)  # a pass of its own keeps memory independent of the row count
        files = _write_metadata(temporary_directory, list(shapes))
        for chunk in itertools.batched(enumerate(indices), GRAPHS_PER_CHUNK):
            tables = defaultdict(list)
            for graph_id, row in chunk:
                for table, columns in _extract_tables(dataset[row], graph_id):
                    tables[table].append(columns)
            for table, parts in tables.items():
                arrays = {name: _concatenate_padded(parts, name, shape) for name, shape in shapes[table].items()}
                if table.element_type is None:  # DGL restores this dimension, and a label stays a plain number
                    arrays = {name: a[:, 0] if a.shape[1:] == (1,) else a for name, a in arrays.items()}
                frame = pl.DataFrame({name: _format_cells(array) for name, array in arrays.items()})
                with files[table].open("ab") as file:
                    frame.write_csv(file, include_header=file.tell() == 0)
        write_manifest(temporary_directory, "DGL dataset", {"graph_count": len(indices)})


def _resolve_rows(rows: int | Iterable[int] | None, row_count: int) -> Sequence[int]:
    if not isinstance(rows, Iterable):
        indices: Sequence[int] = range(row_count if rows is None else min(rows, row_count))
    else:
        array = np.asarray(list(rows))
        indices = array.tolist()
        if indices and (array.dtype.kind not in "iu" or array.min() < 0 or array.max() >= row_count):
            raise InputError(f"`rows` must hold integers from 0 to {row_count - 1}.")
    if len(indices) < 2:
        raise InputError(f"`rows` selects {len(indices)} of {row_count} rows, and DGL needs at least 2 graphs.")
    return indices


def _extract_tables(
    data: Data | HeteroData, graph_id: int, directory: Path = Path()
) -> Iterator[tuple[Table, Columns]]:
    node_counts, edge_indices, attributes, graph_data = decompose_graph(data)
    ids: dict[Any, Columns] = {key: {"_node_id": np.arange(count)} for key, count in node_counts.items()}
    ids |= {key: {"_src_id": index[0].numpy(), "_dst_id": index[1].numpy()} for key, index in edge_indices.items()}
    if any(node_counts.values()) and not any(index.numel() for index in edge_indices.values()):
        # DGL raises KeyError on a graph that has nodes and no edges, and TypeError on a file with one row.
        node_type = next(key for key, count in node_counts.items() if count)
        ids[node_type, "placeholder", node_type] = dict.fromkeys(["_src_id", "_dst_id"], np.zeros(2, int))
    for key, columns in ids.items():
        graph_ids = {"_graph_id": np.full(len(next(iter(columns.values()))), graph_id)}
        yield Table(directory, key), graph_ids | columns | _convert_tensors(attributes.get(key, {}))
    tensors = {}
    for key, value in graph_data.items():
        name = key if isinstance(key, str) else ".".join(np.hstack(key))
        if isinstance(value, Tensor):
            tensors[name] = value.reshape(1, -1)  # DGL flattens graph-level attributes
        else:
            yield from _extract_tables(value, graph_id, directory / name)
    yield Table(directory, None), {"_graph_id": np.array([graph_id])} | _convert_tensors(tensors)


def _convert_tensors(tensors: dict[str, Tensor]) -> Columns:
    columns = {}
    for name, tensor in tensors.items():
        if tensor.dim() > 1 and (is_nan := tensor.isnan()).any():  # DGL parses lists as Python literals, which lack NaN
            tensor, columns[f"{name}_is_nan"] = tensor.masked_fill(is_nan, 0), is_nan.long().numpy()
        columns[name] = (tensor.double() if tensor.is_floating_point() else tensor.long()).numpy(force=True)
    return columns


def _measure_shapes(dataset: Any, indices: Sequence[int]) -> dict[Table, Shapes]:
    """The largest cell shape of each column. DGL needs one shape for all rows of a file."""
    shapes: dict[Table, Shapes] = defaultdict(dict)
    row_counts: Counter[Table] = Counter()
    for row in indices:
        for table, columns in _extract_tables(dataset[row], 0):
            row_counts[table] += len(columns["_graph_id"])
            for name, values in columns.items():
                shape = values.shape[1:]
                shapes[table][name] = tuple(map(max, shape, shapes[table].get(name, shape)))
    for table, count in row_counts.items():
        if count == 1:
            raise InputError(
                f"The graphs have one element of type {table.element_type!r} in total, "
                "and DGL cannot read a file with one row. Select more `rows`."
            )
    return {table: {name: s for name, s in columns.items() if 0 not in s} for table, columns in shapes.items()}


def _concatenate_padded(parts: list[Columns], name: str, shape: tuple[int, ...]) -> np.ndarray:
    """One column of several graphs, with each cell zero-padded to `shape`."""
    arrays = []
    for columns in parts:
        full_shape = (len(columns["_graph_id"]), *shape)
        values = columns[name] if name in columns else np.zeros(full_shape, int)
        if values.shape != full_shape:
            values = np.pad(values, [(0, padding) for padding in np.subtract(full_shape, values.shape)])
        arrays.append(values)
    return np.concatenate(arrays)


def _format_cells(array: np.ndarray) -> pl.Series:
    """One number or nested list literal for each row."""
    cells = pl.Series(array.ravel())
    if array.ndim == 1 or cells.is_empty():
        return cells
    cells = cells.cast(pl.String).str.replace("inf", "1e999", literal=True)
    for size in reversed(array.shape[1:]):
        cells = "[" + cells.reshape((-1, size)).arr.join(",") + "]"
    return cells


def _write_metadata(root: Path, tables: list[Table]) -> dict[Table, Path]:
    """Write each directory's meta.yaml, and return the path of each table."""
    files = {}
    for directory in dict.fromkeys(table.directory for table in tables):
        metadata: dict[str, Any] = {"dataset_name": "graphs", "node_data": [], "edge_data": []}
        for table in (table for table in tables if table.directory == directory):
            if table.element_type is None:
                entry: dict[str, Any] = {"file_name": "graphs.csv", "graph_id_field": "_graph_id"}
                metadata["graph_data"] = entry
            elif isinstance(table.element_type, str):
                entry = {"file_name": f"nodes_{len(metadata['node_data'])}.csv", "ntype": table.element_type}
                metadata["node_data"].append(entry | NODE_FIELDS)
            else:
                entry = {"file_name": f"edges_{len(metadata['edge_data'])}.csv", "etype": list(table.element_type)}
                metadata["edge_data"].append(entry | EDGE_FIELDS)
            files[table] = root / directory / entry["file_name"]
        (root / directory).mkdir(parents=True, exist_ok=True)
        (root / directory / "meta.yaml").write_text(yaml.safe_dump(metadata, sort_keys=False), encoding="utf-8")
    return files
