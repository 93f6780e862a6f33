"""The request bodies of one run, as pydantic schemas. Validation also converts each value to text."""

import itertools
from typing import Any

import pyarrow as pa
from pydantic_core import CoreSchema, SchemaValidator, ValidationError
from pydantic_core import core_schema as core

from graphrec.data.dataset import Dataset
from graphrec.data.events import NODE_ROLES
from graphrec.data.new_rows import get_input_columns
from graphrec.data.parsing import disambiguate_floats
from graphrec.errors import InputError
from graphrec.io.text import to_text
from graphrec.serving.config import ServerConfig
from graphrec.serving.events import get_event_columns

type Fields = dict[str, core.TypedDictField]

DEFAULT_K = 10
EXAMPLE_TIME = 1_700_000_000  # Every date format also accepts epoch values.


def parse_body(validator: SchemaValidator, body: bytearray) -> dict[str, Any]:
    try:
        return validator.validate_json(body)
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:200]}" for part in first["loc"])
        raise InputError(f"{path.removeprefix('.') or 'body'}: {first['msg']}") from None


def create_request_schemas(dataset: Dataset, config: ServerConfig, routes: list[str]) -> dict[str, CoreSchema]:
    identifier, schema = _create_text_schema(is_id=True), dataset.schema
    k = core.with_default_schema(core.int_schema(ge=1, le=config.max_k, strict=True), default=DEFAULT_K)
    items = core.nullable_schema(core.list_schema(identifier, max_length=config.max_candidates, fail_fast=True))
    k_field = _create_field(k, False, "The number of items", DEFAULT_K)

    def create_rows(required: list[str], optional: list[str]) -> Fields:
        row = core.typed_dict_schema(_create_column_fields(dataset, required, optional), extra_behavior="ignore")
        rows = core.list_schema(row, max_length=config.max_rows, fail_fast=True)
        return {"rows": _create_field(rows, True, "Objects from column to value. Other columns are ignored")}

    context_columns = [field.column for field in schema.get_fields("row") if schema.task == "ctr"]
    context_columns += [schema.roles["time"]] if "time" in schema.roles else []
    context = core.typed_dict_schema(_create_column_fields(dataset, [], context_columns), extra_behavior="forbid")
    recommend = {
        "user": _create_field(identifier, True, f"The id of a {dataset.sequence_role}", "42"),
        "k": k_field,
        "candidates": _create_field(items, False, "Only these items. Unknown ones are skipped"),
        "exclude": _create_field(items, False, "Never these items"),
        "context": _create_field(core.nullable_schema(context), False, "Values of columns at the time of the request"),
    }
    if schema.labels:
        weights = core.dict_schema(core.literal_schema(schema.labels), core.float_schema(ge=-1e6, le=1e6, strict=True))
        label = _create_union(
            [core.literal_schema(schema.labels), weights], f"one of {schema.labels}, or their weights"
        )
        recommend["label"] = _create_field(label, False, "The label to rank by, or weights of several")
    bodies = {
        "predict": create_rows(*get_input_columns(schema, labeled=False, history=False)),
        "recommend": recommend,
        "similar": {"item": _create_field(identifier, True, "The id of an item", "42"), "k": k_field},
        "events": create_rows(*get_event_columns(dataset)),
    }
    return {route: core.typed_dict_schema(bodies[route], extra_behavior="forbid") for route in routes}


def create_example_row(dataset: Dataset) -> dict[str, str]:
    """Return a valid row for the encoder, with a value in each id and text."""
    schema = dataset.schema
    row = dict.fromkeys(itertools.chain(*get_input_columns(schema, labeled=False, history=False)), "")
    row |= {field.column: "example" for field in schema.fields if field.text_model and field.column in row}
    examples = dict.fromkeys(NODE_ROLES, "example") | {"time": str(EXAMPLE_TIME), "utc_offset": "0"}
    return row | {schema.roles[role]: value for role, value in examples.items() if role in schema.roles}


def _create_column_fields(dataset: Dataset, required: list[str], optional: list[str]) -> Fields:
    schema, fields = dataset.schema, {}
    roles = {column: role for role, column in schema.roles.items()}
    field_types = {field.column: field.content or field.field_type for field in reversed(schema.fields)}
    dates = {field.column for field in schema.fields if field.time_format}
    has_decimal_comma = schema.has_decimal_comma or dataset.config.decimal == ","
    examples = {"time": EXAMPLE_TIME, "label": dataset.config.positive or 1, "impressions": 1, "utc_offset": 0}
    for column in [*required, *optional]:
        role = roles.get(column, "label" if column in schema.labels else "")
        text = _create_text_schema(role in NODE_ROLES, has_decimal_comma, is_nullable=True)
        description = f"Role: {role}" if role else f"Type: {'date' if column in dates else field_types.get(column)}"
        example = "42" if role in NODE_ROLES else examples.get(role)
        fields[column] = _create_field(text, column in required, description, example)
    return fields


def _create_text_schema(is_id: bool, has_decimal_comma: bool = False, is_nullable: bool = False) -> CoreSchema:
    def convert_float(value: float) -> str:
        return disambiguate_floats(pa.array([to_text(value)]))[0].as_py()

    text, integer, number = (create(strict=True) for create in (core.str_schema, core.int_schema, core.float_schema))
    convert = core.no_info_after_validator_function
    choices = [text, convert(str, integer), convert(convert_float if has_decimal_comma else to_text, number)]
    if is_nullable:
        choices.append(convert(to_text, core.none_schema()))
    if is_id:
        return _create_union(choices, "a string or a number")
    elements = core.list_schema(_create_union([text, integer, number], "a string or a number"), fail_fast=True)
    choices += [convert(to_text, core.bool_schema(strict=True)), convert(to_text, elements)]
    return _create_union(choices, "a string, a number, a boolean, null or a list of strings and numbers")


def _create_union(choices: list[Any], expected: str) -> CoreSchema:
    message = f"Input should be {expected}"
    return core.union_schema(choices, mode="left_to_right", custom_error_type="type", custom_error_message=message)


def _create_field(schema: CoreSchema, required: bool, description: str, example: object = None) -> core.TypedDictField:
    annotations = {"description": description} | ({} if example is None else {"examples": [example]})
    return core.typed_dict_field(schema, required=required, metadata={"pydantic_js_updates": annotations})
