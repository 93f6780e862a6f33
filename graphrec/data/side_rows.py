"""Side tables with several rows per id, such as one for each tag."""

import numpy as np
import polars as pl

from graphrec.data import names
from graphrec.data.config import DataConfig
from graphrec.data.parsing import DictionaryColumn
from graphrec.data.schema import Schema
from graphrec.data.times import is_date_column
from graphrec.data.type_inference import has_list_name, infer_type_from_name
from graphrec.io.text import LIST_SEPARATOR

MIN_LIST_IDS, MIN_LIST_FRACTION = 3, 0.2  # a column that differs within fewer ids has conflicts rather than lists


def merge_repeated_ids(
    ids: DictionaryColumn, columns: dict[str, DictionaryColumn], role: str, schema: Schema, options: DataConfig
) -> tuple[DictionaryColumn, dict[str, DictionaryColumn]]:
    """One row per id, whose cells list its distinct values. Repeated ids are an error unless they form lists."""
    is_repeat = ~ids.to_series().is_first_distinct().to_numpy()
    if not is_repeat.any():
        return ids, columns
    groups, merged_ids, merged, has_list = ids.get_group_ids(), ids.take(np.flatnonzero(~is_repeat)), {}, False
    fields = {field.column: field for field in reversed(schema.fields) if field.entity_type == role}
    fields |= {field.column: field for field in schema.fields if field.entity_type == role and field.content == "text"}
    named = names.match_columns([*options.multi, *options.text], list(columns)).values()
    for name, column in columns.items():
        if schema.fields and name not in fields and name not in schema.roles.values():
            merged[name] = column.take(np.flatnonzero(~is_repeat))  # a trained run does not read it
            continue
        rows = pl.DataFrame(
            {"group": groups, "value": column.to_series().set(pl.Series(column.missing[column.index]), None)}
        )
        lists = rows.group_by("group", maintain_order=True).agg(pl.col("value").drop_nulls().unique().sort())["value"]
        has_several = lists.list.len().to_numpy() > 1
        if field := fields.get(name):
            is_list = field.field_type == "multi" and field.content != "vector"
        else:
            is_frequent = has_several.sum() >= max(MIN_LIST_IDS, MIN_LIST_FRACTION * len(lists))
            is_list = name in named or has_list_name(name) or (is_frequent and not _holds_amounts(column))
        ids.validate_rows(
            is_repeat & np.isin(groups, groups[~is_repeat][has_several]) & (not is_list),
            f"is repeated with another value of {name!r}. Keep one row for each {role}, or pass that column to "
            "`multi` or `ignore`.",
        )
        separator = (field.separator if field else options.multi_sep) or LIST_SEPARATOR
        cells = lists.list.join(separator).to_arrow().cast("string")
        merged[name] = DictionaryColumn.distinct(name, cells, merged_ids.format_location, column.decimal)
        has_list |= is_list
    ids.validate_rows(is_repeat & (not has_list), f"is repeated. Keep one row for each {role}.")
    return merged_ids, merged


def _holds_amounts(column: DictionaryColumn) -> bool:
    has_fractions = column.text.filter(~column.missing).str.contains(r"^\W*\d*[.,]\d[\d\We]*$").any()
    return has_fractions or infer_type_from_name(column.name) == "numeric" or is_date_column(column)
