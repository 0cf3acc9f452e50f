"""Jobs under fire: our own API, workers and solvers get `kill -9` at random moments, and PostgreSQL crashes once.

python -m benchmarks.faults [--sqlite] [--split]

Every accepted job must end once, with a right answer, and no bracket may widen on the way. With `--split` the jobs are
long batches and sliced sums that the workers share, and each must give the answer of an undisturbed run.
"""

import argparse
import itertools
import math
import random
import signal
import tempfile
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any

import httpx
import psutil

from benchmarks import workers as sharing
from benchmarks.serving import Postgres, Server, wait_for
from tests.service.helpers import AS_JOB, bounded, chain, chain_log_z, endless, job_when, submit

LENGTH = 200


def request(number: int) -> tuple[dict[str, Any], float]:
    """A body and its true log Z. Every other one lasts its whole budget, so that kills find work in hand."""
    coupling = 0.2 + number / 1000
    slow = {"method": {"name": "mean_field", "restarts": 10**6}, "budget": {"seconds": 1.0}} if number % 2 else {}
    return {"model": chain(LENGTH, coupling), **slow}, chain_log_z(LENGTH, coupling)


def insist(client: httpx.Client, method: str, path: str, **options: Any) -> Any:
    def attempt() -> Any:
        with suppress(httpx.TransportError):
            response = client.request(method, path, **options)
            return None if response.status_code in (429, 503) else response.raise_for_status().json()

    return wait_for(attempt, 300, f"{method} {path}")


def send_all(client: httpx.Client, count: int) -> dict[str, float]:
    truths = {}
    for number in range(count):
        body, truth = request(number)
        job = insist(client, "POST", "/v1/infer", json=body, headers=AS_JOB | {"Idempotency-Key": str(number)})
        truths[job["id"]] = truth
        time.sleep(0.1)
    return truths


def observe(client: httpx.Client, count: int) -> dict[str, Any]:
    """Until all have ended. Gives each job as it was first seen to have ended."""
    bounds: dict[str, float] = {}
    endings: dict[str, Any] = {}
    while len(endings) < count:
        for job in insist(client, "GET", "/v1/jobs", params={"limit": 1000})["items"]:
            lower = job["progress"]["log_z"]["lower"]
            lower = -math.inf if lower is None else lower
            assert lower >= bounds.get(job["id"], -math.inf), f"job {job['id']} widened"
            bounds[job["id"]] = lower
            if job["finished_at"] or job["id"] in endings:
                assert endings.setdefault(job["id"], job) == job, f"job {job['id']} ended twice"
        time.sleep(0.5)
    return endings


def wreck(servers: list[Server], postgres: Postgres | None, kills: int, chance: random.Random) -> Counter[str]:
    done: Counter[str] = Counter()
    for number in range(kills):
        time.sleep(chance.uniform(0.2, 3))
        server = chance.choice([server for server in servers if server.is_ready()] or servers).wait_until_ready()
        if chance.random() < 0.5 and (solvers := server.solvers()):
            for solver in solvers:
                with suppress(psutil.NoSuchProcess):
                    solver.kill()
            done["solvers"] += 1
        else:
            server.stop(signal.SIGKILL)
            server.launch()
            done[server.command] += 1
        if postgres and number == kills // 2:
            for server in servers:
                server.wait_until_ready()
            postgres.stop()
            time.sleep(2)
            postgres.start()
            done["database"] += 1
    return done


def time_to_resume(client: httpx.Client, servers: list[Server]) -> float:
    job_id = bounded(client, submit(client, endless()))["id"]
    (holder,) = (one for one in servers if any(line["job_id"] == job_id for line in one.events("job started")))
    holder.stop(signal.SIGKILL)
    began = time.perf_counter()
    job_when(client, job_id, lambda job: job["attempts"] == 2)
    return time.perf_counter() - began


def split_jobs(client: httpx.Client, wrecking: Future[Counter[str]], bodies: dict[str, Any]) -> list[tuple[str, Any]]:
    """One at a time, so that the other worker helps, for as long as the wrecking lasts."""
    endings = []
    for number, (path, body) in enumerate(itertools.cycle(bodies.items())):
        if wrecking.done():
            break
        job = insist(client, "POST", path, json=body, headers={"Idempotency-Key": str(number)})
        while not job["finished_at"]:
            job = insist(client, "GET", f"/v1/jobs/{job['id']}", params={"wait": 5})
        endings.append((path, job))
    return endings


def check_split_jobs(endings: list[tuple[str, Any]], client: httpx.Client, bodies: dict[str, Any]) -> None:
    """A case that was lost or doubled would shift the rest, and a slice would change log Z."""
    calm = {path: sharing.run(client, path, body)[1] for path, body in bodies.items()}
    for path, job in endings:
        assert job["status"] == "succeeded", job
        sharing.assert_same(job["result"], calm[path])
    print(f"{len(endings)} split jobs gave the undisturbed answer. Attempts: {[job['attempts'] for _, job in endings]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sqlite", action="store_true")
    parser.add_argument("--split", action="store_true")
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    sharing.add_sizes(parser)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        postgres = None if options.sqlite else stack.enter_context(Postgres())
        shared = {"database_url": postgres.new_database() if postgres else f"sqlite:///{folder}/store", "workers": 1}
        api = stack.enter_context(Server(f"{folder}/api", run_jobs=False, **shared))
        workers = [stack.enter_context(Server(f"{folder}/{number}", "worker", **shared)) for number in range(2)]
        client = stack.enter_context(api.client())
        threads = ThreadPoolExecutor()
        if options.split:
            bodies = sharing.bodies(options.side, options.cases)
            wrecking = threads.submit(wreck, [api, *workers], postgres, options.kills, random.Random(options.seed))
            split = split_jobs(client, wrecking, bodies)
            print("killed:", dict(wrecking.result()))
            return check_split_jobs(split, client, bodies)
        sending, observing = (
            threads.submit(send_all, client, options.jobs),
            threads.submit(observe, client, options.jobs),
        )
        print("killed:", dict(wreck([api, *workers], postgres, options.kills, random.Random(options.seed))))
        truths, endings = sending.result(), observing.result(600)

        assert len(truths) == len(insist(client, "GET", "/v1/jobs", params={"limit": 1000})["items"]) == options.jobs
        for job_id, truth in truths.items():
            job = insist(client, "GET", f"/v1/jobs/{job_id}")
            assert job["status"] == "succeeded" and job | {"result": None} == endings[job_id], job
            log_z = job["result"]["log_z"]
            assert log_z["lower"] <= truth <= (log_z["upper"] or math.inf), job
        attempts = Counter(job["attempts"] for job in endings.values())
        print(f"{len(truths)} jobs ended once and rightly. By number of attempts: {dict(sorted(attempts.items()))}")
        for worker in workers:
            worker.wait_until_ready()
        print(f"a dead worker's job resumed in {time_to_resume(client, workers):.1f} s (target 10 s)")


if __name__ == "__main__":
    main()
