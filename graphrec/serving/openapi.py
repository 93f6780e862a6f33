"""The OpenAPI document of one run, and a page that shows it without scripts or other hosts."""

import json
from typing import Any

import jinja2
from pydantic.json_schema import GenerateJsonSchema

from graphrec.serving.engine import Engine

type Json = dict[str, Any]


def _describe_object(optional: tuple[str, ...] = (), **properties: Json) -> Json:
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _describe_value(json_type: str | list[str], description: str = "", **keywords: Any) -> Json:
    return {"type": json_type, "description": description, **keywords}


_NUMBERS = _describe_value("array", "One per row", items={"type": "number"})
_ITEM = _describe_object(item=_describe_value("string", "The item's id"), score=_describe_value("number"))
_ITEMS = _describe_value("array", "Best first", items=_ITEM)
_COLUMNS = _describe_value("object", "All output columns, if there are several", additionalProperties=_NUMBERS)
_FALLBACK = _describe_value("boolean", "Whether the items are ranked by popularity, for lack of a history")
_DUPLICATES = _describe_value("integer", "Rows that were stored before")
_HEALTH = _describe_object(
    status=_describe_value("string"),
    task=_describe_value("string"),
    model=_describe_value("string"),
    version=_describe_value("string", "A checksum of the run being served"),
    update_refused=_describe_value("boolean", "Whether the run's path holds a run that was refused"),
)
POST_ROUTES = {
    "predict": ("Score rows", _describe_object(("columns",), scores=_NUMBERS, columns=_COLUMNS)),
    "recommend": ("Rank items for a user", _describe_object(items=_ITEMS, fallback=_FALLBACK)),
    "similar": ("Find the most similar items", _describe_object(items=_ITEMS)),
    "events": ("Store events", _describe_object(stored=_describe_value("integer", "New rows"), duplicates=_DUPLICATES)),
}
ERRORS = {
    "401": "The API key is missing or wrong",
    "403": "The request comes from a web page of another origin",
    "413": "The body is too large",
    "415": "The body is not declared as application/json",
    "422": "A field is invalid",
    "503": "The queue is full, or the event store is unavailable",
}


def create_openapi(engine: Engine) -> Json:
    paths: Json = {"/health": {"get": _describe_operation("Report the run being served", _HEALTH) | {"security": []}}}
    for route, schema in engine.schemas.items():
        body = {"required": True, "content": {"application/json": {"schema": GenerateJsonSchema().generate(schema)}}}
        paths[f"/{route}"] = {"post": _describe_operation(*POST_ROUTES[route]) | {"requestBody": body}}
    if "/events" in paths:
        response = _describe_object(deleted=_describe_value("integer", "The number of events"))
        user = {"name": "user", "in": "query", "required": True, "schema": {"type": "string", "minLength": 1}}
        paths["/events"]["delete"] = _describe_operation("Delete a user's events", response) | {"parameters": [user]}
    metrics = {"200": {"description": "Prometheus text format", "content": {"text/plain": {}}}}
    paths["/metrics"] = {"get": {"summary": "Report metrics", "responses": metrics | _describe_errors()}}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": f"graphrec: {engine.run.name} ({engine.dataset.schema.task})",
            "version": engine.version,
        },
        "paths": paths,
        "components": {"securitySchemes": {"api_key": {"type": "http", "scheme": "bearer"}}},
        "security": [] if engine.config.api_key is None else [{"api_key": []}],
    }


def _describe_response(description: str, schema: Json) -> Json:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _describe_errors() -> Json:
    schema = _describe_object(detail={"type": "string"})
    return {status: _describe_response(description, schema) for status, description in ERRORS.items()}


def _describe_operation(summary: str, response: Json) -> Json:
    return {"summary": summary, "responses": {"200": _describe_response("Success", response)} | _describe_errors()}


def create_example(schema: Json) -> Any:
    """Return a value with the required fields of `schema`."""
    if "properties" in schema:
        return {name: create_example(schema["properties"][name]) for name in schema.get("required", [])}
    return [create_example(schema["items"])] if "items" in schema else schema.get("examples", [None])[0]


def render_page(document: Json) -> str:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("graphrec.serving", ""), autoescape=True)
    environment.filters["example"] = lambda schema: json.dumps(create_example(schema), ensure_ascii=False)
    return environment.get_template("docs.html").render(document=document, errors=ERRORS)
