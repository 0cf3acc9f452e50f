"""Stored models."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from cumulant import formats
from cumulant_service.http import openapi, payloads
from cumulant_service.http.payloads import Payload
from cumulant_service.pool import tasks
from cumulant_service.pool.pool import Need
from cumulant_service.routes import exchange
from cumulant_service.routes.exchange import Cursor, Limit, json_bytes, owner_of, respond, service_of
from cumulant_service.schemas.stored import EvidenceFile, Layout, ModelPage, ModelSummary, StoredModel
from cumulant_service.store import models

Format = Annotated[
    Literal[formats.FORMATS] | None,  # type: ignore[valid-type]
    Query(description="By default `json`, or for a form what the file's name says."),
]
Encoding = Annotated[
    str | None, Query(max_length=40, description="Of a text file, such as `cp1252`. By default UTF-8.")
]
Around = Annotated[str | None, Query(description="A variable. Only those near it are drawn.")]

router = APIRouter(prefix="/v1/models", tags=["models"])


@router.post(
    "",
    operation_id="store_model",
    summary="Store a model",
    status_code=201,
    response_model=StoredModel,
    responses={200: {"model": StoredModel, "description": "It was already stored"}},
    openapi_extra=openapi.MODEL_UPLOAD,
)
async def store_model(request: Request, format: Format = None, encoding: Encoding = None) -> Response:
    """The body is the model as JSON, a file in `format`, or a form with the field `file`. It may be gzipped."""
    service = service_of(request)
    content_type = request.headers.get("content-type", "")
    form_type = content_type if content_type.lower().startswith("multipart/form-data") else None
    received = await exchange.receive_body(request)
    try:
        with exchange.WhileConnected(request), exchange.reading():
            await service.wait_until_started()
            model, facts = await service.pool.chore(
                received.reading_need(), tasks.pack, received.body, format, encoding, form_type
            )
    finally:
        payloads.discard(received.body.payload)
    row, is_new = await service.catalogue.add(owner_of(request), model, facts, service.settings.max_stored_mb)
    location = {"Location": f"{service.settings.root_path}/v1/models/{row.id}"}
    return respond(json_bytes(models.describe(row)), status=201 if is_new else 200, headers=location)


@router.get("", operation_id="list_models", summary="List stored models, newest first", response_model=ModelPage)
async def list_models(request: Request, limit: Limit = 100, cursor: Cursor = None) -> Response:
    rows, next_cursor = await service_of(request).database.read(models.page, owner_of(request), limit, cursor)
    return respond(json_bytes({"items": [models.describe(row) for row in rows], "next_cursor": next_cursor}))


@router.get("/{id}", operation_id="get_model", summary="A model's names and scopes", response_model=ModelSummary)
async def get_model(request: Request, id: str) -> Response:
    row = await service_of(request).database.read(models.get, owner_of(request), id)
    return respond(await _from_model(request, id, tasks.summarise, models.describe(row)))


@router.get(
    "/{id}/export",
    operation_id="export_model",
    summary="A model as a file",
    responses={200: {"content": {exchange.JSON: {}, "text/plain": {"schema": {"type": "string"}}}}},
)
async def export_model(
    request: Request, id: str, format: Literal["json", "uai", "bif", "xmlbif", "net", "xdsl", "xdsl-pyagrum"] = "json"
) -> Response:
    data = await _from_model(request, id, tasks.export, format)
    suffix = format.removesuffix("-pyagrum")
    name = {"Content-Disposition": f'attachment; filename="{id}.{suffix}"'}
    return respond(data, media_type=exchange.JSON if format == "json" else "text/plain", headers=name)


@router.get("/{id}/layout", operation_id="get_layout", summary="Where to draw a network", response_model=Layout)
async def get_layout(request: Request, id: str, around: Around = None) -> Response:
    return respond(await _from_model(request, id, tasks.lay_out, around, is_slow=around is None))


@router.post(
    "/{id}/evidence",
    operation_id="read_evidence",
    summary="Read a UAI evidence file",
    response_model=EvidenceFile,
    openapi_extra=openapi.FILE_UPLOAD,
)
async def read_evidence(request: Request, id: str) -> Response:
    """The body is the file. Nothing is stored."""
    received = await exchange.receive_body(request)
    try:
        return respond(await _from_model(request, id, tasks.read_evidence, received.body, is_slow=not received.small))
    finally:
        payloads.discard(received.body.payload)


@router.delete("/{id}", operation_id="delete_model", summary="Delete a model", status_code=204)
async def delete_model(request: Request, id: str) -> None:
    """Jobs that were accepted with it still run."""
    await service_of(request).catalogue.delete(owner_of(request), id)
    service_of(request).deleted_something.set()


async def _from_model(
    request: Request, model_id: str, task: Callable[..., Payload], argument: Any, is_slow: bool = False
) -> Payload:
    service = service_of(request)
    with exchange.WhileConnected(request), exchange.reading():
        await service.wait_until_started()
        copy = await service.catalogue.find(owner_of(request), model_id)
        need = Need("express" if copy.size <= exchange.SMALL_MODEL and not is_slow else "direct")
        return await service.pool.chore(need, task, copy.model, argument)
