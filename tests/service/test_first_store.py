"""A store that the first release wrote opens whole, and its jobs finish."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import sqlalchemy as sa

from benchmarks.serving import Server
from cumulant_service.client import Client
from tests.service.helpers import assert_brackets, chain_log_z, ended, endless, lower, problem_of


def restore(database_url):
    url = sa.make_url(database_url)
    seen = json.loads(gzip.decompress((Path(__file__).parent / f"first_store/{url.drivername}.json.gz").read_bytes()))
    if url.drivername == "sqlite":
        with closing(sqlite3.connect(url.database)) as connection:
            connection.executescript(seen["sql"])
    else:
        with psycopg.connect(database_url) as connection:
            connection.execute(seen["sql"])
    return seen


def holds(new, old):
    """A later version may add members."""
    if isinstance(old, dict):
        return all(name in new and holds(new[name], value) for name, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def weight_of(assignment):
    model = endless()["model"]
    pairs = zip(model["edges"], model["couplings"], strict=True)
    return sum(coupling * int(assignment[str(a)]) * int(assignment[str(b)]) for (a, b), coupling in pairs)


def test_its_models_and_results_are_whole_and_its_jobs_finish(tmp_path, database_url):
    seen = restore(database_url)
    server = Server(tmp_path, database_url=database_url, workers=2, precompile=False, job_retention_hours=10**6)
    with server, server.client() as client, Client(server.url) as remote:
        for model, export in zip(seen["models"], seen["exports"], strict=True):
            assert holds(client.get(f"/v1/models/{model['id']}").json(), model)
            assert client.get(f"/v1/models/{model['id']}/export").json() == export
        for job in seen["ended"]:
            assert holds(client.get(f"/v1/jobs/{job['id']}").json(), job)
        infer, batch, _ = seen["ended"]
        assert remote.job(infer["id"]).result().log_z.exact
        assert [case for page in remote.job(batch["id"]).pages(1) for case in page] == batch["result"]["results"][1:]
        problem_of(client.get(f"/v1/jobs/{batch['id']}/request"), 404, "not_found")

        waiting = [ended(client, job_id) for job_id in seen["waiting"]]
        assert_brackets(waiting[0]["result"]["log_z"], chain_log_z())
        assert waiting[1]["result"]["counts"] == batch["result"]["counts"]
        infer, best = running = [ended(client, job["id"]) for job in seen["running"]]
        for job, before in zip(running, seen["running"], strict=True):
            assert (job["status"], job["attempts"], lower(job) >= lower(before)) == ("succeeded", 2, True)
        assert len(infer["result"]["beliefs"]) == 600
        assert weight_of(best["result"]["assignment"]) >= best["result"]["log_weight"]["lower"]
