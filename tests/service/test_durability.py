"""Processes and stores that stop, die, freeze or fill."""

import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

import cumulant
from benchmarks.serving import Server, free_port, wait_for
from cumulant_service.process.settings import CannotStart
from cumulant_service.store import tables
from cumulant_service.store.database import Database
from tests.service.helpers import (
    assert_brackets,
    bounded,
    chain,
    chain_log_z,
    ended,
    endless,
    events,
    job_when,
    lower,
    metric,
    problem_of,
    store,
    submit,
)

# Loading only the kernels that a test uses makes each start quicker.
QUICK = {"workers": 1, "precompile": False}


def assert_all_gone(processes):
    def gone(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert processes
    wait_for(lambda: all(map(gone, processes)), 20, "the children to end")


def test_jobs_and_models_outlive_a_stop_and_a_kill(tmp_path, database_url):
    with Server(tmp_path, database_url=database_url, **QUICK) as server, server.client() as client:
        model_id = store(client, chain())
        long = submit(client, endless())
        before = bounded(client, long)
        waiting = submit(client, {"model_id": model_id})
        for attempt, how in enumerate((signal.SIGTERM, signal.SIGKILL), 2):
            children = server.descendants()
            with client.stream("GET", f"/v1/jobs/{long}/events") as stream:
                status = server.stop(how)
                if how == signal.SIGTERM:
                    assert status == 0
                    assert "done" not in dict(events(stream))
                    assert not [line for line in server.output().splitlines() if '"error"' in line]
            assert_all_gone(children)
            server.start()
            if how == signal.SIGKILL:
                assert_brackets(ended(client, waiting)["result"]["log_z"], chain_log_z())
            after = bounded(client, long, attempt)
            assert lower(after) >= lower(before)
            before = job_when(client, long, lambda job, old=after: job["progress"] != old["progress"])
            assert lower(before) >= lower(after)
        assert client.post(f"/v1/jobs/{long}/cancel").json()["result"]["log_z"]["lower"] >= lower(before)
        assert client.get(f"/v1/models/{model_id}").status_code == 200
        assert len(list(tmp_path.glob("scratch/*"))) == 1


def test_replicas_and_workers_share_everything_through_postgresql(tmp_path, postgres):
    shared = QUICK | {"database_url": postgres.new_database()}
    with (
        Server(tmp_path / "a", run_jobs=False, **shared) as api,
        Server(tmp_path / "b", "worker", **shared) as worker,
        api.client() as client,
    ):
        with worker.client() as probes:
            assert probes.get("/readyz").status_code == 200
            problem_of(probes.get("/v1/models"), 404, "not_found")
            model_id = store(client, chain())
            assert_brackets(ended(client, submit(client, {"model_id": model_id}))["result"]["log_z"], chain_log_z())
            wait_for(lambda: metric(probes, 'cumulant_jobs_finished_total{status="succeeded"}') == 1)

        long = submit(client, endless())
        before = bounded(client, long)
        postgres.stop()
        problem_of(client.get("/readyz"), 503, "unavailable")
        problem_of(client.get(f"/v1/jobs/{long}"), 503, "unavailable")
        assert client.post("/v1/infer", json={"model": chain()}).status_code == 200
        postgres.start()
        job_when(client, long, lambda job: job["progress"]["seconds"] > before["progress"]["seconds"] + 1)
        assert client.get("/readyz").status_code == 200

        # A frozen worker loses its job, and finds that out when it wakes.
        with Server(tmp_path / "c", **shared) as replica, replica.client() as other:
            assert other.post("/v1/infer", json={"model_id": model_id}).status_code == 200
            client.delete(f"/v1/models/{model_id}")
            worker.process.send_signal(signal.SIGSTOP)
            assert lower(bounded(other, long, attempt=2)) >= lower(before)
            worker.process.send_signal(signal.SIGCONT)
            wait_for(lambda: worker.events("solver lost"), what="the old attempt to be dropped")
            assert ended(client, submit(client, {"model": chain()}))["status"] == "succeeded"
            job = client.post(f"/v1/jobs/{long}/cancel").json()
            assert (job["status"], job["attempts"]) == ("cancelled", 2)
            problem_of(other.post("/v1/infer", json={"model_id": model_id}), 404, "not_found")


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="It limits the size of another process's files.")
def test_a_full_disk_is_a_clear_problem_and_loses_nothing_and_jobs_expire(tmp_path):
    with Server(tmp_path, job_retention_hours=1 / 3600, **QUICK) as server, server.client() as client:
        kept = store(client, chain(100_000))
        process = psutil.Process(server.process.pid)
        process.rlimit(resource.RLIMIT_FSIZE, (2**20, resource.RLIM_INFINITY))
        problem_of(client.post("/v1/models", content=b" " * 2**23), 507, "storage_full")
        problem_of(client.post("/v1/models", json=chain(40_000, 2)), 503, "unavailable")
        assert client.get(f"/v1/models/{kept}").json()["variable_count"] == 100_000

        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        assert [model["id"] for model in client.get("/v1/models").json()["items"]] == [kept]
        job_id = submit(client, {"model": chain()})
        wait_for(lambda: client.get(f"/v1/jobs/{job_id}").status_code == 404, what="the job to expire")
        assert server.events("job ended")[0]["status"] == "succeeded"


def test_a_read_only_installation_keeps_its_kernels_in_the_data_folder(tmp_path, monkeypatch):
    library = shutil.copytree(
        Path(cumulant.__file__).parent, tmp_path / "site/cumulant", ignore=lambda *_: ["__pycache__"]
    )
    subprocess.run(["chmod", "-R", "a-w", library], check=True)
    monkeypatch.setenv("PYTHONPATH", str(library.parent), prepend=os.pathsep)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    server = Server(tmp_path / "data", **QUICK)
    if os.geteuid() == 0:  # who may otherwise write anywhere
        server.launcher[:0] = ["setpriv", "--bounding-set=-dac_override"]
    with server, server.client() as client:
        assert client.post("/v1/models?format=uai", content=b"MARKOV 1 2 1 1 0 2 1 3").status_code == 201
    assert list(tmp_path.glob("data/kernels/**/*.kernel"))
    assert not list(library.rglob("__pycache__"))


def test_the_migrations_give_todays_schema_and_a_newer_one_is_refused(database_url):
    database = Database(database_url)
    database.migrate()
    database.migrate()
    with database.engine.begin() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(CannotStart, match="version 9999, which is newer"):
        database.migrate()
    database.close()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"workers": 0}, "workers: Input should be greater"),
        ({"database_url": "mysql://me:hunter2@127.0.0.1/x"}, "database_url: it must look like"),
        ({"database_url": f"postgres://me:hunter2@127.0.0.1:{free_port()}/x"}, "The store cannot be opened"),
    ],
    ids=["workers", "scheme", "unreachable"],
)
def test_a_bad_setting_stops_the_start_with_a_message(tmp_path, settings, message):
    server = Server(tmp_path, **QUICK | settings).launch()
    assert server.process.wait(120) != 0
    assert message in server.output()
    assert "Traceback" not in server.output()
    assert "hunter2" not in server.output()
