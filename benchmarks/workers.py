"""One job on two workers against one, on PostgreSQL, each worker pinned to a core.

python -m benchmarks.workers [--side 26] [--cases 200000]

The time runs from sending the job to its end. Solvers are replaced between runs, so that none has a plan or a circuit.
"""

import argparse
import os
import tempfile
import time
from contextlib import ExitStack
from typing import Any

import httpx
import numpy as np
import orjson

from benchmarks.generated import grid
from benchmarks.serving import Postgres, Server, wait_for
from cumulant import formats

SECONDS = 3000
PROBE = {"model": orjson.loads(formats.export(grid("ising", 2, 2), "json"))}


def add_sizes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--side", type=int, default=26, help="of the grid that is summed in slices")
    parser.add_argument("--cases", type=int, default=200_000, help="in the batch, on a 12 by 12 grid")


def bodies(side: int, cases: int) -> dict[str, Any]:
    small, large = (orjson.loads(formats.export(grid("ising", each, each), "json")) for each in (12, side))
    rows = np.random.default_rng(0).integers(-1, 2, (cases, 12))
    data = {"variables": [str(variable) for variable in range(1, 13)], "rows": rows.tolist()}
    exact = {"method": {"name": "exact"}, "outputs": ["belief_arrays"]}
    return {
        "/v1/infer/batch": {"model": small, "data": data, "query": ["0"], "budget": {"seconds": SECONDS}},
        "/v1/infer": {"model": large, **exact, "budget": {"seconds": SECONDS, "memory_mb": 128}},
    }


def run(client: httpx.Client, path: str, body: dict[str, Any]) -> tuple[float, Any]:
    content, began = orjson.dumps(body), time.perf_counter()
    job = client.post(path, content=content).raise_for_status().json()
    while not job["finished_at"]:
        job = client.get(f"/v1/jobs/{job['id']}", params={"wait": 30, "results": False}).json()
    seconds = time.perf_counter() - began
    assert job["status"] == "succeeded", job
    return seconds, client.get(f"/v1/jobs/{job['id']}").json()["result"]


def assert_same(one: dict[str, Any], other: dict[str, Any]) -> None:
    assert one.get("counts") == other.get("counts")
    for first, second in zip(one.get("results", [one]), other.get("results", [other]), strict=True):
        a, b = first["log_z"], second["log_z"]
        assert a["exact"] and b["exact"] and max(a["lower"], b["lower"]) <= min(a["upper"], b["upper"]), (a, b)
    np.testing.assert_allclose(one.get("belief_arrays", []), other.get("belief_arrays", []), atol=1e-9)


def run_afresh(servers: list[Server], client: httpx.Client, path: str, body: dict[str, Any]) -> tuple[float, Any]:
    for server in servers:
        used = server.solvers()
        for solver in used:
            solver.kill()
        wait_for(lambda: len(set(server.solvers()) - set(used)) == len(used))  # noqa: B023
    return run(client, path, body)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_sizes(parser)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        url = stack.enter_context(Postgres()).new_database()
        servers = [Server(f"{folder}/{command}", command, database_url=url) for command in ("serve", "worker")]
        for server, core in zip(servers, sorted(os.sched_getaffinity(0)), strict=False):
            server.launcher[:0] = ["taskset", "--cpu-list", str(core)]
            stack.push(server.launch())
        servers[1].wait_until_ready()
        client = stack.enter_context(servers[0].wait_until_ready().client())
        wait_for(lambda: client.post("/v1/plan", json=PROBE).json()["workers"] == 2)
        jobs = bodies(options.side, options.cases)
        two = {path: run_afresh(servers, client, path, body) for path, body in jobs.items()}
        print("the second worker's turns:", [(line["kind"], line["parts"]) for line in servers[1].events("helped")])
        servers.pop().stop()
        wait_for(lambda: client.post("/v1/plan", json=PROBE).json()["workers"] == 1)
        for path, body in jobs.items():
            seconds, answer = run_afresh(servers, client, path, body)
            assert_same(answer, two[path][1])
            print(
                f"{path:16} one worker {seconds:5.1f} s, two {two[path][0]:5.1f} s: {seconds / two[path][0]:.2f} times"
            )


if __name__ == "__main__":
    main()
