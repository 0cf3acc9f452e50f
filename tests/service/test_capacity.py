"""Limits, fairness and solver processes that misbehave, on a server with one worker and low limits."""

import gzip
import io
import json
import signal
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from benchmarks.serving import serving, wait_for
from cumulant_service.jobs.runner import MOST_DEATHS
from tests.service.helpers import (
    AS_JOB,
    assert_brackets,
    bounded,
    chain,
    chain_log_z,
    ended,
    endless,
    job_when,
    metric,
    problem_of,
    signal_solvers,
    store,
    submit,
)

MB = 2**20


@pytest.fixture(scope="module")
def server():
    limits = {"max_body_mb": 5, "max_seconds": 600, "max_queued_jobs": 2, "max_streams": 1, "max_stored_mb": 1}
    with serving(workers=1, memory_mb=1024, precompile=True, **limits) as running:
        yield running


@pytest.fixture(autouse=True)
def left_idle(server, client):
    yield
    for job in client.get("/v1/jobs").json()["items"]:
        client.delete(f"/v1/jobs/{job['id']}")
    wait_until_busy(client, 0)
    wait_for(lambda: len(server.solvers()) == 3, what="lost solvers to be replaced")


def wait_until_busy(client, count):
    wait_for(lambda: metric(client, "cumulant_solvers_busy") == count, what=f"{count} busy solvers")


@contextmanager
def left_waiting(server, body):
    """A client that sends a request, and then hangs up."""
    data = json.dumps(body).encode()
    with socket.create_connection(("127.0.0.1", server.settings["port"])) as connection:
        connection.sendall(
            b"POST /v1/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(data) + data
        )
        yield


def test_the_body_limit_holds_however_the_body_comes(client):
    fits = json.dumps({"model": chain()}).encode().ljust(5 * MB)
    for wrap in (bytes, gzip.compress, lambda data: iter([data[:MB], data[MB:]])):
        assert client.post("/v1/infer", content=wrap(fits)).status_code == 200
        problem_of(client.post("/v1/infer", content=wrap(fits + b" ")), 413, "too_large")
    file = io.BytesIO()
    np.savez_compressed(file, **chain() | {"fields": np.zeros(MB)})
    problem_of(client.post("/v1/models?format=npz", content=file.getvalue()), 413, "too_large")


@pytest.mark.parametrize(("field", "most"), [("seconds", 600), ("memory_mb", 896)])
def test_a_budget_past_the_servers_is_refused(client, field, most):
    assert client.post("/v1/infer", json={"model": chain(), "budget": {field: most}}).is_success
    response = client.post("/v1/infer", json={"model": chain(), "budget": {field: most + 1}})
    assert str(most) in problem_of(response, 413, "too_large")["detail"]


def test_the_default_budget_may_be_written_out_on_a_server_that_has_less(client):
    body = {"model": chain(), "budget": {"seconds": 10, "memory_mb": 2048, "gap": 0}}
    assert_brackets(client.post("/v1/infer", json=body).json()["log_z"], chain_log_z())


def test_stored_bytes_are_limited_and_deleting_makes_room(client):
    first = store(client, chain(20_000, 1))
    problem_of(client.post("/v1/models", json=chain(20_000, 2)), 413, "too_large")
    client.delete(f"/v1/models/{first}")
    client.delete(f"/v1/models/{store(client, chain(20_000, 2))}")


def test_the_queue_and_the_open_streams_are_bounded(client):
    running = bounded(client, submit(client, endless()))["id"]
    waiting = [submit(client, {"model": chain()}) for _ in range(2)]
    refused = client.post("/v1/infer", json={"model": chain()}, headers=AS_JOB)
    problem_of(refused, 429, "overloaded")
    assert int(refused.headers["retry-after"]) > 0
    assert metric(client, "cumulant_queue_depth") == 2

    with client.stream("GET", f"/v1/jobs/{running}/events"):
        problem_of(client.get(f"/v1/jobs/{running}/events"), 429, "overloaded")
    wait_for(lambda: client.get(f"/v1/jobs/{running}?wait=0.01").is_success, what="the stream's place to be freed")

    cancelled = client.post(f"/v1/jobs/{waiting[0]}/cancel").json()
    assert (cancelled["status"], cancelled["attempts"], cancelled["result"]) == ("cancelled", 0, None)
    client.delete(f"/v1/jobs/{running}")
    assert ended(client, waiting[1])["status"] == "succeeded"


def test_long_work_blocks_no_small_request_and_a_hang_up_frees_its_solver(server, client):
    bounded(client, submit(client, endless()))
    with left_waiting(server, endless(30)):
        wait_until_busy(client, 2)
        with left_waiting(server, endless(30)):
            wait_until_busy(client, 3)
            small = client.post("/v1/infer", json={"model": chain()}).raise_for_status()
            wait_for(lambda: metric(client, "cumulant_solvers_awaited") == 1, what="the evicted request to wait again")
            assert_brackets(small.json()["log_z"], chain_log_z())
            padded = json.dumps({"model": chain()}).ljust(500_000)
            assert_brackets(client.post("/v1/infer", content=padded).json()["log_z"], chain_log_z())
            assert client.get("/readyz").status_code == 200
        wait_for(lambda: metric(client, "cumulant_solvers_awaited") == 0)
    wait_for(lambda: metric(client, 'cumulant_solvers_lost_total{reason="abandoned"}'), 20)
    wait_until_busy(client, 1)


def test_a_long_request_keeps_the_express_lane_until_another_needs_it(server, client):
    with left_waiting(server, endless(30)), ThreadPoolExecutor() as threads:
        wait_until_busy(client, 1)
        assert client.post("/v1/infer", json=endless(1.3)).json()["diagnostics"]["stop"] == "time"
        evicted = threads.submit(client.post, "/v1/infer", json=endless(3))
        wait_until_busy(client, 2)
        time.sleep(1.5)  # half of its budget, after which it would not be worth starting again
        assert client.post("/v1/infer", json={"model": chain()}).status_code == 200
        answer = evicted.result().json()
    assert answer["log_z"]["lower"] is not None
    assert "busy" in answer["diagnostics"]["warnings"][0]


def test_running_solves_fit_in_the_memory_together(client):
    bounded(client, submit(client, endless(memory_mb=896)))
    problem_of(client.post("/v1/infer", json=endless(0.2, memory_mb=129)), 429, "overloaded")
    assert client.post("/v1/infer", json=endless(0.2, memory_mb=128)).status_code == 200
    assert "64 MB" in client.post("/v1/infer", json=endless(0.2)).json()["diagnostics"]["warnings"][-1]


def test_solvers_share_the_pages_of_a_stored_model(server, client):
    model_id = store(client, chain(10_000))
    body = endless(0.5) | {"model": None, "model_id": model_id}
    with ThreadPoolExecutor() as threads:
        assert all(threads.map(lambda _: client.post("/v1/infer", json=body).is_success, range(2)))
    copies = str(server.data_dir.resolve() / "scratch")
    maps = [one for solver in server.solvers() for one in solver.memory_maps() if one.path.startswith(copies)]
    file, count = Counter(one.path for one in maps).most_common(1)[0]
    assert count == 2
    assert all(one.rss and not one.anonymous for one in maps if one.path == file)
    client.delete(f"/v1/models/{model_id}")


def test_a_crash_fails_only_its_own_request(server, client):
    with ThreadPoolExecutor() as threads:
        doomed = threads.submit(client.post, "/v1/infer", json=endless(30))
        wait_until_busy(client, 1)
        killed = set(server.solvers())
        signal_solvers(server, signal.SIGKILL)
        problem_of(doomed.result(), 503, "solver_crashed")
    wait_for(lambda: len(set(server.solvers()) - killed) == 3)
    assert client.post("/v1/infer", json={"model": chain()}).status_code == 200


def test_a_solver_that_hangs_is_killed(server, client):
    signal_solvers(server, signal.SIGSTOP)
    response = client.post("/v1/infer", json=endless(0.1))
    signal_solvers(server, signal.SIGCONT)
    assert "budget.seconds" in problem_of(response, 422, "budget_too_small")["detail"]


def test_a_solver_far_past_its_memory_is_killed(client):
    variables = [{"name": str(number), "states": 1_000_000} for number in range(240)]
    model = {"kind": "factor_graph", "scale": "log", "variables": variables, "factors": []}
    response = client.post("/v1/infer", json={"model": model, "outputs": [], "budget": {"memory_mb": 1, "seconds": 30}})
    assert "budget.memory_mb" in problem_of(response, 422, "budget_too_small")["detail"]


def test_a_job_that_keeps_killing_its_solver_fails_and_keeps_its_bracket(server, client):
    job_id = submit(client, endless())
    job = bounded(client, job_id)
    # A solver that is killed before it has begun the job is not counted, so it may take more kills than deaths.
    for _ in range(40 * MOST_DEATHS):
        signal_solvers(server, signal.SIGKILL)
        job = job_when(client, job_id, lambda now, last=job: now["attempts"] > last["attempts"] or now["problem"])
        if job["problem"]:
            break
    assert (job["status"], job["problem"]["code"]) == ("failed", "solver_crashed")
    assert job["attempts"] >= MOST_DEATHS
    assert job["progress"]["log_z"]["lower"] is not None
