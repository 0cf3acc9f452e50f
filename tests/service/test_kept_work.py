"""Jobs that keep their work, share it, stream it, or cannot store it."""

import csv
import gzip
import json
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest

from benchmarks.serving import Server, free_port, serving, wait_for
from cumulant_service.client import Client, Unavailable
from tests.service.helpers import (
    AS_JOB,
    assert_brackets,
    bounded,
    chain,
    chain_log_z,
    ended,
    endless,
    job_when,
    lower,
    problem_of,
    signal_solvers,
    submit,
)
from tests.service.test_first_store import weight_of

BATCH = "/v1/infer/batch"


@pytest.fixture(scope="module")
def server():
    with serving(workers=1) as running:
        yield running


def slow_batch(count, seconds_each):
    return endless(count * seconds_each) | {"query": ["0"], "cases": [{"id": f"={n}"} for n in range(count)]}


def results(client, job_id, **parameters):
    return client.get(f"/v1/jobs/{job_id}/results", params=parameters)


def test_a_batch_streams_while_it_runs_and_keeps_its_cases_through_a_kill(server, client):
    job_id = submit(client, slow_batch(4000, 0.1), BATCH)
    page = results(client, job_id, wait=30, limit=1).json()
    assert ([case["id"] for case in page["items"]], page["next_cursor"]) == (["=0"], "1")
    with client.stream("GET", f"/v1/jobs/{job_id}/results", headers={"Accept": "application/x-ndjson"}) as stream:
        lines = map(json.loads, stream.iter_lines())
        streamed = [next(lines)]
        signal_solvers(server, signal.SIGKILL)
        job_when(client, job_id, lambda job: job["attempts"] == 2)
        job = client.post(f"/v1/jobs/{job_id}/cancel").json()
        streamed += lines
    assert streamed == job["result"]["results"]
    assert streamed[0] == page["items"][0]  # with the same `seconds`, so it was not answered again
    assert [case["id"] for case in streamed] == [f"={n}" for n in range(4000)]
    assert job["result"]["counts"]["approximate"] == sum("problem" not in case for case in streamed)
    rows = list(csv.reader(results(client, job_id, format="csv", errors=True).text.splitlines()))
    assert (rows[0][-2:], rows[1][:2]) == (["log_z_error", "beliefs_error"], ["'=0", "approximate"])
    assert (len(rows), {len(row) for row in rows}, rows[-1][1]) == (4001, {len(rows[0])}, "not_attempted")


def test_a_large_result_is_the_same_by_every_way_and_no_reader_has_a_copy(server, client):
    data = {"variables": ["0", "7"], "rows": [[n % 2, n % 3 - 1] for n in range(3000)]}
    body = {"model": chain(60), "data": data}
    direct = client.post(BATCH, json=body).json()
    with Client(server.url) as remote:
        accepted = client.post(BATCH, content=gzip.compress(json.dumps(body).encode()), headers=AS_JOB)
        job = remote.job(accepted.json()["id"])
        assert [case.beliefs for case in job.cases(2990)] == [case["beliefs"] for case in direct["results"][2990:]]
        assert (job.request(), "results" in job.state["result"]) == (body, False)
        whole = job.answer()
        assert [case for page in job.pages() for case in page] == whole["results"]
    assert whole["counts"] == direct["counts"]
    assert [case["log_z"] for case in whole["results"]] == [case["log_z"] for case in direct["results"]]
    assert results(client, job.id, cursor=3000).json() == {"items": [], "next_cursor": None}

    with client.stream("GET", f"/v1/jobs/{job.id}") as stalled:
        assert int(stalled.headers["content-length"]) > 2**23
        assert not [file for file in server.data_dir.glob("scratch/*/*") if file.stat().st_size > 2**22]


def test_a_long_list_of_cases_is_read_in_parts_with_each_fault_in_its_place(client):
    cases = [{"id": n, "evidence": {"0": "1"}} for n in range(6000)]
    cases[4321] = {"id": "odd", "evidense": {}}
    body = {"model": chain(), "cases": cases, "outputs": []}
    found = ended(client, submit(client, body, BATCH))["result"]
    assert found["counts"] == {"exact": 5999, "approximate": 0, "failed": 1, "not_attempted": 0}
    assert [case["id"] for case in found["results"]] == [case["id"] for case in cases]
    assert found["results"][4321]["problem"]["detail"].startswith("cases[4321].evidense: unknown field")
    broken = json.dumps(body).replace('"id": 5000,', '"id": 5000')
    for headers in ({}, AS_JOB):
        refusal = problem_of(client.post(BATCH, content=broken, headers=headers), 422, "invalid_request")
        assert "the JSON cannot be read" in refusal["detail"]


def test_only_a_batch_that_began_has_results(client):
    empty = ended(client, submit(client, {"model": chain(), "cases": []}, BATCH))
    assert (empty["result"]["results"], results(client, empty["id"], format="csv").text) == ([], "id,status\n")
    for body, path in (({}, "/v1/infer"), ({"cases": [{}], "query": ["nobody"]}, BATCH)):
        job = ended(client, submit(client, {"model": chain()} | body, path))
        problem_of(results(client, job["id"], format="ndjson"), 409, "conflict")


def test_a_resumed_map_has_a_state_as_heavy_as_the_bound_that_it_had_shown(server, client):
    job_id = submit(client, {"model": endless()["model"], "budget": {"seconds": 600}}, "/v1/map")
    shown = job_when(client, job_id, lambda job: lower(job) is not None and job["progress"]["seconds"] > 1)
    signal_solvers(server, signal.SIGKILL)
    job_when(client, job_id, lambda job: job["attempts"] == 2)
    result = client.post(f"/v1/jobs/{job_id}/cancel").json()["result"]
    assert weight_of(result["assignment"]) >= result["log_weight"]["lower"] >= lower(shown) - 1e-9


def test_a_queued_job_says_how_many_are_ahead_and_plan_counts_the_workers(client):
    first = bounded(client, submit(client, endless()))
    waiting = [client.post("/v1/infer", json={"model": chain()}, headers=AS_JOB).json() for _ in range(2)]
    assert [job["jobs_ahead"] for job in (first, *waiting)] == [None, 0, 1]
    assert client.post("/v1/plan", json={"model": chain()}).json()["workers"] == 1
    client.delete(f"/v1/jobs/{first['id']}")
    assert ended(client, waiting[1]["id"])["jobs_ahead"] is None


@pytest.mark.parametrize("length", [3, 20_000], ids=["read here", "read by a solver"])
def test_a_request_whose_solver_dies_before_beginning_it_goes_to_another(server, client, length):
    wait_for(lambda: len(server.solvers()) == 3, what="lost solvers to be replaced")
    signal_solvers(server, signal.SIGSTOP)
    with ThreadPoolExecutor() as threads:
        asking = threads.submit(client.post, "/v1/infer", json={"model": chain(length), "outputs": []})
        wait_for(lambda: "cumulant_solvers_busy 1" in client.get("/metrics").text)
        signal_solvers(server, signal.SIGKILL)
        assert_brackets(asking.result().raise_for_status().json()["log_z"], chain_log_z(length))


def test_a_solver_blocks_ctrl_c_so_that_no_librarys_handler_can_see_it(server):
    def blocks(solver):
        mask = re.search(r"SigBlk:\s*(\w+)", Path(f"/proc/{solver.pid}/status").read_text())[1]
        return int(mask, 16) >> (signal.SIGINT - 1) & 1

    wait_for(lambda: sum(map(blocks, server.solvers())) == 3, what="every solver to block it")


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="It limits the size of another process's files.")
def test_a_result_that_cannot_be_stored_fails_its_job_and_no_other(server, client):
    process, stored = psutil.Process(server.process.pid), sum(map(os.path.getsize, server.data_dir.glob("*.sqlite*")))
    process.rlimit(resource.RLIMIT_FSIZE, (stored + 2**20, resource.RLIM_INFINITY))
    try:
        job = ended(client, submit(client, {"model": chain(100), "count": stored // 190 + 20_000}, "/v1/sample"))
        assert (job["status"], job["problem"]["code"]) == ("failed", "storage_full")
        assert ended(client, submit(client, {"model": chain()}))["status"] == "succeeded"
    finally:
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))


@pytest.mark.skipif(shutil.which("pgbouncer", path="/usr/sbin:/usr/bin") is None, reason="PgBouncer is not installed.")
def test_jobs_run_through_pgbouncer_in_transaction_mode(tmp_path, postgres):
    url, port = httpx.URL(postgres.new_database()), free_port()
    (tmp_path / "pooler.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={url.port} user=cumulant\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
        f"listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
    )
    command = [shutil.which("pgbouncer", path="/usr/sbin:/usr/bin"), "-q", tmp_path / "pooler.ini"]
    pooler = subprocess.Popen(command + ["-u", "nobody"] * (psutil.Process().uids().effective == 0))
    try:
        wait_for(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0, what="PgBouncer")
        settings = {"database_url": url.copy_with(port=port), "workers": 2, "precompile": False}
        with Server(tmp_path, **settings) as server, server.client() as client:
            sent = [submit(client, {"model": chain()}) for _ in range(15)]
            assert {ended(client, job_id)["status"] for job_id in sent} == {"succeeded"}
            assert "prepared statement" not in server.output()
    finally:
        pooler.kill()
        pooler.wait()


def test_the_client_outlasts_a_restart_and_never_loses_a_jobs_id(monkeypatch):
    running = {"id": "abc", "operation": "plan", "status": "running", "progress": {"seconds": 0, "log_z": {}}}
    paused, away = [], 20.0
    monkeypatch.setattr(time, "sleep", paused.append)

    def reply(request):
        if request.method == "POST":
            return httpx.Response(202, json=running)
        if sum(paused) < away:
            raise httpx.ConnectError("refused")
        return httpx.Response(200, json=running | {"status": "succeeded", "result": {"width": 1}})

    with Client("http://127.0.0.1", transport=httpx.MockTransport(reply)) as remote:
        assert remote.answer("plan", "model") == {"width": 1}
        away = float("inf")
        with pytest.raises(Unavailable, match="Job abc is kept") as error:
            remote.answer("plan", "model")
    assert error.value.extra["job_id"] == "abc"
