"""What an orchestrator and a monitor ask of a server or a worker."""

from contextlib import suppress

import prometheus_client
from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from cumulant_service.http.problems import Problem
from cumulant_service.process import metrics
from cumulant_service.routes.exchange import service_of
from cumulant_service.schemas.stored import Health
from cumulant_service.store import jobs

router = APIRouter(tags=["probes"])


@router.get("/healthz", operation_id="health", summary="The process is up")
async def health() -> Health:
    return Health(status="ok")


@router.get("/readyz", operation_id="readiness", summary="The process can take work")
async def readiness(request: Request) -> Health:
    """Its kernels are compiled, its store is reachable and it is not stopping. Being busy does not count."""
    service = service_of(request)
    if service.stopping:
        raise Problem("unavailable", "The server is stopping.")
    if not service.started.is_set():
        raise Problem("unavailable", "The server is loading its kernels, which a first start must compile.")
    if not await service.database.reachable():
        raise Problem("unavailable", "The server cannot reach its store.")
    return Health(status="ok")


@router.get("/metrics", operation_id="metrics", summary="Prometheus metrics", response_class=PlainTextResponse)
async def get_metrics(request: Request) -> Response:
    with suppress(Problem):
        counts = await service_of(request).database.read(jobs.counts)
        metrics.queue_depth.set(counts.get("queued", 0))
        metrics.jobs_running.set(counts.get("running", 0))
    return Response(prometheus_client.generate_latest(), media_type="text/plain; version=0.0.4")
