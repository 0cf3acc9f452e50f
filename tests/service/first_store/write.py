"""Wrote the stores in this folder, with commit 0b19588 and its `benchmarks` and `tests` on the path.

Each has models, and jobs that had ended, were running and were waiting when their server was killed.
"""

import gzip
import json
import signal
import sqlite3
import subprocess
import tempfile
from pathlib import Path

from benchmarks.serving import Postgres, Server
from tests.service.helpers import bounded, chain, ended, endless, store, submit
from tests.service.test_contract import FAMILY, LABELS, NETWORK

HERE = Path(__file__).parent
CASES = {"cases": [{"id": "a", "evidence": {"rain": "yes"}}, {"evidence": {"nobody": 0}}, {"beta": 2}]}


def fill(folder, url):
    with Server(folder, database_url=url, workers=2) as server, server.client() as client:
        models = [store(client, model) for model in (NETWORK, LABELS, FAMILY, chain(), endless()["model"])]
        batch = {"model_id": models[0]} | CASES
        done = [submit(client, {"model_id": models[3]}), submit(client, batch, "/v1/infer/batch")]
        done.append(submit(client, {"model": chain(), "evidence": {"nobody": "1"}}))
        seen = {"ended": [ended(client, job) for job in done]}
        seen["models"] = [client.get(f"/v1/models/{model}").json() for model in models[:4]]
        seen["exports"] = [client.get(f"/v1/models/{model}/export").json() for model in models[:4]]
        long = {"model_id": models[4], "budget": {"seconds": 2}}
        running = [submit(client, long | {"method": endless()["method"]}), submit(client, long, "/v1/map")]
        seen["waiting"] = [submit(client, {"model": chain()}), submit(client, batch, "/v1/infer/batch")]
        seen["running"] = [bounded(client, job) for job in running]
        server.stop(signal.SIGKILL)
    assert [job["status"] for job in seen["running"]] == ["running"] * 2
    return seen


def keep(name, script, seen):
    (HERE / f"{name}.json.gz").write_bytes(gzip.compress(json.dumps(seen | {"sql": script}).encode(), mtime=0))


with tempfile.TemporaryDirectory() as folder:
    seen = fill(folder, None)
    keep("sqlite", "\n".join(sqlite3.connect(f"{folder}/cumulant.sqlite").iterdump()), seen)
with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
    seen = fill(folder, url := postgres.new_database())
    dump = subprocess.check_output(
        [(postgres.programs() / "initdb").resolve().with_name("pg_dump"), "--inserts", "--no-owner", url], text=True
    )
    keep("postgresql", "\n".join(line for line in dump.splitlines() if not line.startswith(("\\", "--"))), seen)
