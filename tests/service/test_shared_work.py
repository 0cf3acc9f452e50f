"""Jobs that a second worker helps with, on PostgreSQL."""

import io
import signal
from contextlib import ExitStack

import numpy as np
import pytest

from benchmarks.serving import Server, wait_for
from tests.service.helpers import chain, chain_log_z, ended, endless, job_when, submit
from tests.service.test_kept_work import BATCH, slow_batch

_FINISHERS = "SELECT DISTINCT executor FROM parts WHERE serial > 0"
_HOLDERS = "SELECT executor FROM parts WHERE serial = 0 AND executor IS NOT NULL"
_RECORDS = "SELECT record FROM parts WHERE serial > 0 AND key ~ '^{}'"
_PARENTS = """
    SELECT DISTINCT parent.name FROM dbos.workflow_status child
    JOIN dbos.workflow_status parent ON parent.workflow_uuid = child.parent_workflow_id WHERE child.name = 'help_job'
"""


@pytest.fixture
def pair(tmp_path, postgres):
    """A client, the worker beside its server, and a way to query their store."""
    shared = {"database_url": postgres.new_database(), "workers": 1, "precompile": False}
    with ExitStack() as stack:
        servers = [stack.push(Server(tmp_path / name, name, **shared).launch()) for name in ("serve", "worker")]
        server, worker = (each.wait_until_ready() for each in servers)
        yield stack.enter_context(server.client()), worker, lambda query: postgres.rows(shared["database_url"], query)


def test_a_worker_joins_a_batch_and_dies_and_every_case_is_answered_once(pair):
    client, worker, rows = pair
    worker.process.send_signal(signal.SIGSTOP)  # so that the server leads
    job_id = submit(client, slow_batch(4000, 0.1), BATCH)
    job_when(client, job_id, lambda job: job["status"] == "running")
    worker.process.send_signal(signal.SIGCONT)
    wait_for(lambda: len(rows(_FINISHERS)) == 2, what="a helper's part")
    assert ended(client, submit(client, {"model": chain()}))["status"] == "succeeded"
    assert sum(line["parts"] for line in wait_for(lambda: worker.events("helped")))
    wait_for(lambda: len(rows(_HOLDERS)) == 2, what="the helper's return")
    assert [name for (name,) in rows(_PARENTS)] == ["run_job"]
    worker.stop(signal.SIGKILL)
    job = client.post(f"/v1/jobs/{job_id}/cancel").json()
    assert [case["id"] for case in job["result"]["results"]] == [f"={n}" for n in range(4000)]
    assert (job["attempts"], sum(job["result"]["counts"].values())) == (1, 4000)


def test_another_worker_takes_the_upper_side_of_one_job_and_then_replicas_of_the_next(pair):
    client, _, rows = pair

    def reported(kind, field):
        return [np.load(io.BytesIO(record))[field] for (record,) in rows(_RECORDS.format(kind))]

    job_id = submit(client, {"model": endless()["model"], "budget": {"seconds": 600, "memory_mb": 256}})
    theirs = min(wait_for(lambda: [upper for upper in reported("upper", "upper") if upper < np.inf], what="a bound"))
    job_when(client, job_id, lambda job: (job["progress"]["log_z"]["upper"] or np.inf) <= theirs + 1e-6)
    bracket = client.post(f"/v1/jobs/{job_id}/cancel").json()["result"]["log_z"]
    assert bracket["lower"] < theirs and bracket["upper"] <= theirs + 1e-6

    job_id = submit(client, {"model": chain(200), "method": "monte_carlo", "budget": {"seconds": 600}})
    drawn = wait_for(lambda: [each for each in reported("replicas", "numbers") if len(each)], what="replicas")
    result = client.post(f"/v1/jobs/{job_id}/cancel").json()["result"]
    assert [drawn[0][0, 0], result["log_z"]["estimate"]] == pytest.approx([chain_log_z(200)] * 2, abs=2)
