"""The parts of the OpenAPI document that FastAPI cannot see, as the routes pass bodies on without parsing them."""

from typing import Any

from fastapi import FastAPI
from pydantic import TypeAdapter

from cumulant_service.http import problems
from cumulant_service.operations import OPERATIONS, Operation
from cumulant_service.schemas.models import MODEL_EXAMPLES, ModelDocument

NPZ = "application/x-npz"
IDEMPOTENCY_KEY = "^[ -~]{1,255}$"

_JSON = "application/json"
_REFERENCE = "#/components/schemas/{model}"
_BINARY = {"type": "string", "format": "binary"}
_PROBES = ("/healthz", "/readyz")


def _schema(name: str) -> dict[str, Any]:
    return {"schema": {"$ref": _REFERENCE.format(model=name)}}


def _examples(bodies: dict[str, Any]) -> dict[str, Any]:
    return {"examples": {title: {"value": body} for title, body in bodies.items()}}


def _header(name: str, description: str, **schema: Any) -> dict[str, Any]:
    return {"name": name, "in": "header", "description": description, "schema": {"type": "string", **schema}}


FILE_UPLOAD = {"requestBody": {"content": {"application/octet-stream": {"schema": _BINARY}}}}
MODEL_UPLOAD = {
    "requestBody": {
        "required": True,
        "content": {
            _JSON: _schema("ModelDocument") | _examples(MODEL_EXAMPLES),
            "application/octet-stream": {"schema": _BINARY},
            "multipart/form-data": {
                "schema": {"type": "object", "properties": {"file": _BINARY}, "required": ["file"]}
            },
        },
    }
}


def of_operation(operation: Operation) -> dict[str, Any]:
    return {
        "parameters": [
            _header("Prefer", "`respond-async` makes the request a job."),
            _header("Idempotency-Key", "A job sent again with the same key is not run twice.", pattern=IDEMPOTENCY_KEY),
        ],
        "requestBody": {
            "required": True,
            "content": {_JSON: _schema(operation.request.__name__) | _examples(operation.examples)},
        },
        "responses": {
            "200": {
                "description": "The answer",
                "content": {_JSON: _schema(operation.response.__name__), NPZ: {"schema": _BINARY}},
            },
            "202": {
                "description": "Accepted as a job",
                "headers": {"Location": {"description": "The job's path", "schema": {"type": "string"}}},
                "content": {_JSON: _schema("Job")},
            },
        },
    }


def complete(app: FastAPI) -> None:
    """Makes the app's document include the bodies, the problems and the key."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document = generate()
        if "securitySchemes" not in document["components"]:
            _add_schemas(document["components"])
            _add_problems_and_security(document)
        return document

    app.openapi = openapi  # type: ignore[method-assign]


def _add_schemas(components: dict[str, Any]) -> None:
    bodies = [body for operation in OPERATIONS.values() for body in (operation.request, operation.response)]
    adapters: list[Any] = [(str(body), "validation", TypeAdapter(body)) for body in bodies]
    adapters.append(("model", "validation", TypeAdapter(ModelDocument)))
    tops, shared = TypeAdapter.json_schemas(adapters, ref_template=_REFERENCE)
    schemas = components["schemas"] | shared["$defs"] | {"ModelDocument": tops["model", "validation"]}
    unused = ("HTTPValidationError", "ValidationError")
    components["schemas"] = {name: schemas[name] for name in sorted(schemas) if name not in unused}


def _add_problems_and_security(document: dict[str, Any]) -> None:
    problem = {"description": "A problem, known by its `code`", "content": {problems.MEDIA_TYPE: _schema("Problem")}}
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, methods in document["paths"].items():
        for route in methods.values():
            route["responses"].pop("422", None)
            route["responses"] |= {"4XX": problem, "5XX": problem}
            # A server on loopback with no keys configured needs none.
            route["security"] = [] if path in _PROBES else [{"key": []}, {}]
