"""A job of each operation, cancelled or robbed of its solver. Freezing the solver decides the moment."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import orjson
import pytest

from benchmarks.serving import serving, wait_for
from cumulant_service.operations import OPERATIONS
from tests.service.helpers import (
    bounded,
    ended,
    endless,
    job_when,
    lower,
    on_every_operation,
    signal_solvers,
    submit,
)

_VARYING = ("diagnostics", "seconds", "job_seconds")
every_operation = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)


@pytest.fixture(scope="module")
def server():
    with serving(workers=1) as running:
        yield running


def running_but_frozen(server, client, path, body):
    wait_for(lambda: len(server.solvers()) == 3, what="lost solvers to be replaced")
    ahead = bounded(client, submit(client, endless()))["id"]
    job_id = submit(client, body, path)
    signal_solvers(server, signal.SIGSTOP)
    client.delete(f"/v1/jobs/{ahead}")
    return job_when(client, job_id, lambda job: job["status"] == "running")["id"]


@every_operation
def test_a_cancel_before_the_first_step_gives_an_answer_of_the_operations_own_shape(server, client, operation):
    model = endless()["model"]
    body = {"model": model, "budget": {"seconds": 600}} | on_every_operation(model)[operation.path]
    job_id = running_but_frozen(server, client, operation.path, body)
    with ThreadPoolExecutor() as threads:
        cancelling = threads.submit(client.post, f"/v1/jobs/{job_id}/cancel")
        time.sleep(0.3)
        signal_solvers(server, signal.SIGCONT)
        job = cancelling.result().json()
    assert job["status"] == job["result"]["diagnostics"]["stop"] == "cancelled", job
    operation.response.model_validate_json(orjson.dumps(job["result"]))


@every_operation
def test_a_job_whose_solver_dies_gives_the_answer_that_it_would_have(server, client, operation):
    body = next(iter(operation.examples.values()))
    undisturbed = ended(client, submit(client, body, operation.path))["result"]
    job_id = running_but_frozen(server, client, operation.path, body)
    signal_solvers(server, signal.SIGKILL)
    job = ended(client, job_id)
    assert (job["status"], job["attempts"] > 1) == ("succeeded", True)
    assert without_diagnostics(job["result"]) == without_diagnostics(undisturbed)


def without_diagnostics(value):
    if isinstance(value, dict):
        return {key: without_diagnostics(item) for key, item in value.items() if key not in _VARYING}
    if isinstance(value, list):
        return list(map(without_diagnostics, value))
    return pytest.approx(value) if isinstance(value, float) else value


def test_a_batch_that_loses_its_work_gets_its_time_back(server, client):
    job_id = submit(client, endless() | {"cases": [{}]}, "/v1/infer/batch")
    before = job_when(client, job_id, lambda job: job["progress"]["seconds"] > 2)["progress"]["seconds"]
    signal_solvers(server, signal.SIGKILL)
    job_when(client, job_id, lambda job: job["attempts"] > 1 and job["progress"]["seconds"] < before)
    client.delete(f"/v1/jobs/{job_id}")


@pytest.mark.parametrize("name", ["infer", "map"])
def test_a_job_cancelled_with_no_solver_keeps_the_bracket_that_it_had_shown(server, client, name):
    operation = OPERATIONS[name]
    job_id = submit(client, {"model": endless()["model"], "budget": {"seconds": 600}}, operation.path)
    shown = bounded(client, job_id)
    signal_solvers(server, signal.SIGSTOP)
    with ThreadPoolExecutor() as threads:
        cancelling = threads.submit(client.post, f"/v1/jobs/{job_id}/cancel")
        time.sleep(0.5)
        signal_solvers(server, signal.SIGKILL)
        job = cancelling.result().json()
    assert (job["status"], job["result"][operation.bracket]) == ("cancelled", job["progress"]["log_z"])
    assert lower(job) >= lower(shown)
    operation.response.model_validate_json(orjson.dumps(job["result"]))
