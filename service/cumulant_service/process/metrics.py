"""Prometheus metrics. No label holds anything that a client chose."""

import functools
from typing import Any

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 30, 120, 600, 3600)

requests = Counter("cumulant_requests", "Requests answered", ["method", "route", "status"])
request_seconds = Histogram("cumulant_request_seconds", "Time to answer a request", ["route"], buckets=_SECONDS)
solver_seconds = Histogram("cumulant_solver_seconds", "Time spent solving", ["operation"], buckets=_SECONDS)
stops = Counter("cumulant_stops", "Answers, by why the solver stopped", ["operation", "reason"])
solvers_busy = Gauge("cumulant_solvers_busy", "Solver processes at work")
solvers_awaited = Gauge("cumulant_solvers_awaited", "Requests waiting for a solver process")
solvers_lost = Counter("cumulant_solvers_lost", "Solver processes that died or were killed", ["reason"])
queue_depth = Gauge("cumulant_queue_depth", "Jobs waiting, in the whole store")
jobs_running = Gauge("cumulant_jobs_running", "Jobs running, in the whole store")
jobs_finished = Counter("cumulant_jobs_finished", "Jobs that this process ended", ["status"])


def count_request(method: str, route: str, status: int, seconds: float) -> None:
    _series(requests, method, route, status).inc()
    _series(request_seconds, route).observe(seconds)


def count_answer(operation: str, stop: str, seconds: float) -> None:
    _series(stops, operation, stop).inc()
    _series(solver_seconds, operation).observe(seconds)


@functools.cache  # `labels` checks its arguments and takes a lock at every call
def _series(metric: Counter | Histogram, *labels: str | int) -> Any:
    return metric.labels(*labels)
