"""How quickly the service starts, finishes and cancels a job, and answers while it is busy.

python -m benchmarks.jobs [--postgres]
"""

import argparse
import io
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import httpx
import numpy as np

from benchmarks.serving import Postgres, Server, serving
from cumulant.solving import machine
from tests.service.helpers import bounded, chain, endless, store, submit


def timed(action: Callable[..., Any], *arguments: Any) -> float:
    began = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - began


def report(title: str, seconds: list[float], target: float) -> None:
    middle, worst = 1000 * statistics.median(seconds), 1000 * max(seconds)
    print(f"{title:<52} median {middle:7.1f} ms   worst {worst:7.1f} ms   target {1000 * target:5.0f} ms", flush=True)


def finish_small_job(client: httpx.Client, model_id: str) -> None:
    job_id = submit(client, {"model_id": model_id})
    assert client.get(f"/v1/jobs/{job_id}", params={"wait": 30}).json()["status"] == "succeeded"


def cancel(client: httpx.Client, job_id: str) -> None:
    assert client.post(f"/v1/jobs/{job_id}/cancel").json()["status"] == "cancelled"


def ask(client: httpx.Client, model_id: str) -> None:
    client.post("/v1/infer", json={"model_id": model_id}).raise_for_status()


def large_model(megabytes: int) -> bytes:
    """An Ising model as npz, with 24 bytes for each edge."""
    edge_count, count = megabytes * 2**20 // 25, megabytes * 2**20 // 200
    first = np.arange(edge_count) % count
    edges = np.column_stack([first, (first + 1 + np.arange(edge_count) // count) % count])
    arrays = {"fields": np.zeros(count), "edges": edges, "couplings": np.linspace(-1, 1, edge_count)}
    np.savez(file := io.BytesIO(), **chain() | arrays)
    return file.getvalue()


def probes_during_upload(server: Server, data: bytes) -> Iterator[float]:
    pieces = (data[start : start + 2**20] for start in range(0, len(data), 2**20))
    with server.client(timeout=600) as uploader, server.client() as prober, ThreadPoolExecutor() as threads:
        upload = threads.submit(uploader.post, "/v1/models?format=npz", content=pieces)
        while not upload.done():
            yield timed(prober.get, "/healthz")
            time.sleep(0.01)
        upload.result().raise_for_status()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--upload-mb", type=int, default=1000)
    options = parser.parse_args()
    with ExitStack() as stack:
        url = stack.enter_context(Postgres()).new_database() if options.postgres else None
        server = stack.enter_context(serving(database_url=url))
        server.stop()
        report("warm start to ready", [timed(server.start)], 5)
        client = stack.enter_context(server.client())
        model_id = store(client, chain(30))
        report("small job, sent to finished", [timed(finish_small_job, client, model_id) for _ in range(50)], 0.15)

        long_jobs = [bounded(client, submit(client, endless()))["id"] for _ in range(machine.cores())]
        report("small request, every worker on a long job", [timed(ask, client, model_id) for _ in range(200)], 0.1)
        report("cancel, with the best answer", [timed(cancel, client, job_id) for job_id in long_jobs], 1)

        data = large_model(options.upload_mb)
        report(
            f"/healthz during an upload of {len(data) / 2**20:.0f} MB", list(probes_during_upload(server, data)), 0.1
        )


if __name__ == "__main__":
    main()
