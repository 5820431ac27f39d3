"""The OpenAPI document, generated from the endpoints and their wire types."""

import inspect
import re
from functools import cache
from typing import Any

import msgspec

from signfor.locate import CALLER_HEADER
from signfor.wire import Failure
from signfor_broker.api.endpoints import ENDPOINTS, Call, Endpoint, endpoint
from signfor_broker.api.process import VERSION

Json = dict[str, Any]


@endpoint("GET", "/openapi.json", "peer")
async def openapi(call: Call) -> Json:
    """This document."""
    return document()


@cache
def document() -> Json:
    used = {kind for e in ENDPOINTS for kind in (e.documented_body, e.query, _json_answer(e)) if kind}
    types = sorted({Failure, *used}, key=repr)
    listed, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(types, listed, strict=True))
    # msgspec cannot put two untagged types in one union.
    batch = components["BatchResult"]["properties"]["items"]
    batch["items"] = {"anyOf": [batch["items"], schemas[Failure]]}
    paths: Json = {}
    for e in ENDPOINTS:
        paths.setdefault(e.path, {})[e.method.lower()] = _operation(e, schemas, components)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "signfor",
            "version": VERSION,
            "description": f'To act as a peer, send the header `{CALLER_HEADER}: {{"name": "qa"}}`.',
        },
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _json_answer(e: Endpoint) -> Any:
    return e.returns if e.media_type == "application/json" else None


def _operation(e: Endpoint, schemas: dict[Any, Json], components: Json) -> Json:
    def content(kind: Any, media_type: str = "application/json") -> Json:
        return {"content": {media_type: {"schema": schemas[kind] if kind else {"type": "string"}}}}

    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
        for name in re.findall(r"\{(\w+)", e.path)
    ]
    for name, schema in components[e.query.__name__]["properties"].items() if e.query else ():
        # A query leaves a parameter out; it has no null.
        choices = [choice for choice in schema.get("anyOf", ()) if choice != {"type": "null"}]
        parameters.append({"name": name, "in": "query", "schema": {"anyOf": choices} if choices else schema})
    success = content(_json_answer(e), e.media_type)
    operation = {
        "operationId": e.handler.__name__,
        "summary": (inspect.getdoc(e.handler) or "").partition("\n")[0],
        "security": [] if e.access == "public" else [{"token": []}],
        "parameters": parameters,
        "responses": {
            "200": {"description": "Done", **success},
            **({"201": {"description": "Stored", **success}} if e.created else {}),
            "default": {"description": "What happened, what follows and what to do", **content(Failure)},
        },
    }
    if e.documented_body:
        operation["requestBody"] = {"required": True, **content(e.documented_body)}
    return operation
