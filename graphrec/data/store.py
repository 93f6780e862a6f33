"""Events and nodes as files: NumPy arrays without pickle, and Parquet tables of text."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from graphrec.data.columns import Codes, Events, Nodes, Ragged
from graphrec.data.schema import Schema
from graphrec.errors import InputError
from graphrec.io.mapped import LARGE
from graphrec.io.write import write_parquet

EVENT_CODES = "events.codes.npy"
BLOCK_CELLS = 1 << 23


def write_matrix(path: Path, columns: Sequence[Path], row_count: int) -> np.ndarray:
    """Stack stored columns into a matrix. On a full disk, plain writes raise, whereas a memory map would crash."""
    with path.open("wb") as file:
        shape = (row_count, len(columns))
        np.lib.format.write_array_header_1_0(file, {"descr": "<i4", "fortran_order": False, "shape": shape})
        step = BLOCK_CELLS // max(len(columns), 1)
        for start in range(0, row_count if columns else 0, step):
            block = np.array([load_array(column)[start : start + step] for column in columns], "<i4")
            file.write(np.ascontiguousarray(block.T).data)
    return load_array(path)


def load_array(path: Path) -> np.ndarray:
    # Torch warns about read-only arrays, but the system refuses a copy-on-write map larger than memory.
    return np.load(path, mmap_mode="c" if path.stat().st_size < LARGE else "r", allow_pickle=False)


def iterate_bytes(array: np.ndarray) -> Iterator[memoryview]:
    """An array's bytes. A mapped file is read directly, so that its pages do not become resident."""
    if isinstance(array, np.memmap) and array.filename and not isinstance(array.base, np.ndarray):
        with Path(array.filename).open("rb") as file:
            file.seek(array.offset)
            while block := file.read(BLOCK_CELLS):
                yield memoryview(block)
    else:
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def get_named_arrays(events: Events, nodes: dict[str, Nodes]) -> dict[str, np.ndarray]:
    """Every array of a dataset, by the name of its file."""
    arrays = {f"events.{name}": array for name, array in events.get_arrays().items()}
    for prefix, codes in [
        ("events", events.codes),
        *((f"{role}s", role_nodes.codes) for role, role_nodes in nodes.items()),
    ]:
        arrays[f"{prefix}.codes"] = codes.single
        for index, lists in enumerate(codes.multi):
            arrays |= {f"{prefix}.multi{index}.{name}": array for name, array in vars(lists).items()}
    arrays |= {f"{role}s.coordinates": n.coordinates for role, n in nodes.items() if n.coordinates is not None}
    return arrays


def save_tables(directory: Path, events: Events, nodes: dict[str, Nodes]) -> dict[str, Any]:
    """Returns the manifest entries for `load_tables`."""
    arrays = get_named_arrays(events, nodes)
    for name, array in arrays.items():
        path = directory / f"{name}.npy"
        if not (isinstance(array, np.memmap) and path.exists() and path.samefile(array.filename or "")):
            np.save(path, array, allow_pickle=False)
    entries = {}
    for role, role_nodes in nodes.items():
        text = {"id": role_nodes.ids} | ({} if role_nodes.categories is None else {"category": role_nodes.categories})
        write_parquet(pl.DataFrame(text), directory / f"{role}s.parquet")
        if role_nodes.attributes is not None:
            write_parquet(role_nodes.attributes, directory / f"{role}s.attributes.parquet")
        entries[role] = {
            "num_train_nodes": role_nodes.num_train_nodes,
            "num_catalog_nodes": role_nodes.num_catalog_nodes,
            "attributes": role_nodes.attributes is not None,
        }
    return {"arrays": {name: list(array.shape) for name, array in arrays.items()}, "nodes": entries}


def load_tables(directory: Path, manifest: dict[str, Any], schema: Schema) -> tuple[Events, dict[str, Nodes]]:
    arrays = {name: load_array(directory / f"{name}.npy") for name in manifest["arrays"]}
    for name, shape in manifest["arrays"].items():
        if list(arrays[name].shape) != shape:
            raise ValueError(f"{name}.npy has another shape than it was saved with")

    def pop_codes(prefix: str) -> Codes:
        multi: list[Ragged] = []
        while (stem := f"{prefix}.multi{len(multi)}") + ".values" in arrays:
            multi.append(Ragged(arrays.pop(f"{stem}.offsets"), arrays.pop(f"{stem}.values")))
        return Codes(arrays.pop(f"{prefix}.codes"), multi)

    nodes = {}
    for role, entry in manifest["nodes"].items():
        text = read_text(directory / f"{role}s.parquet")
        nodes[role] = Nodes(
            text["id"],
            pop_codes(f"{role}s"),
            entry["num_train_nodes"],
            entry["num_catalog_nodes"],
            arrays.pop(f"{role}s.coordinates", None),
            text.get_column("category", default=None),
            read_text(directory / f"{role}s.attributes.parquet") if entry["attributes"] else None,
            schema.id_formats.get(role, "text"),
        )
    event_codes = pop_codes("events")
    return Events(event_codes, **{name.removeprefix("events."): array for name, array in arrays.items()}), nodes


def read_text(path: Path) -> pl.DataFrame:
    with wrap_read_errors(path.parent):
        return pl.read_parquet(path, glob=False).rechunk()


@contextmanager
def wrap_read_errors(directory: str | Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, EOFError, ValueError, KeyError, TypeError, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{directory} is corrupt ({cause}). Restore it from a copy, or write it again.") from None
