"""What it costs to share one job among many workers, with parts that only wait.

python -m benchmarks.coordination [--workers 16 64] [--seconds 12]

Each worker is a real one on PostgreSQL, forked from here with no HTTP port, and `plan` is replaced by work that sleeps.
Efficiency is the share of the workers' time in which they sleep, once all have joined.
"""

import argparse
import asyncio
import gc
import multiprocessing
import os
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import orjson
import psutil

import cumulant
from benchmarks.serving import Postgres, wait_for
from cumulant.operations import helping
from cumulant.solving.budget import Control
from cumulant.solving.journal import Done, Offer, Part
from cumulant.solving.pausing import Pausing, finish
from cumulant.solving.sharing import SharedWork
from cumulant_service.http.bodies import Outline
from cumulant_service.jobs.queue import Queue
from cumulant_service.operations import OPERATIONS
from cumulant_service.pool import solver
from cumulant_service.process import logs
from cumulant_service.process.settings import Settings
from cumulant_service.service import Service
from cumulant_service.store import jobs
from cumulant_service.store.database import Database

ITEM_SECONDS = 0.1
FORKS = multiprocessing.get_context("fork")
asleep = FORKS.Value("d", 0.0)


def sleep(part: Part) -> Pausing[Done]:
    for _ in part.items:
        time.sleep(ITEM_SECONDS)
        with asleep.get_lock():
            asleep.value += ITEM_SECONDS
        yield
    return Done({})


def lead(*_: Any, control: Control, **__: Any) -> None:
    control.journal.save("sleep", {})
    with SharedWork(control.journal, Offer("sleep", "sleep", 10**9), lambda *_: None) as work:
        finish(work.run(sleep))


def work(url: str, folder: str) -> None:
    logs.configure("error")
    asyncio.run(Service(Settings(database_url=url, data_dir=Path(folder), workers=1, precompile=False), False).run())


def processor_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(each.cpu_times()[:4]) for each in processes if each.is_running())


def measure(postgres: Postgres, count: int, seconds: float, folder: str) -> None:
    url = postgres.new_database()
    preparing = FORKS.Process(target=send, args=(url, False))
    preparing.start()
    preparing.join()
    workers = [FORKS.Process(target=work, args=(url, folder)) for _ in range(count)]
    try:
        for worker in workers:
            worker.start()
        wait_for(lambda: all(psutil.Process(worker.pid).children() for worker in workers), 300, "the workers")
        time.sleep(2)
        FORKS.Process(target=send, args=(url, True)).start()
        began = time.perf_counter()
        while len(postgres.rows(url, "SELECT DISTINCT executor FROM parts WHERE executor IS NOT NULL")) < count:
            assert time.perf_counter() < began + 120, "Some workers never joined."
            time.sleep(0.25)
        joined = time.perf_counter() - began
        time.sleep(3)  # parts grow to their usual size
        pids = [pid for (pid,) in postgres.rows(url, "SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()")]
        groups = [psutil.Process().children(recursive=True), [psutil.Process(pid) for pid in pids]]
        before = [asleep.value, *map(processor_seconds, groups)]
        time.sleep(seconds)
        slept, theirs, stores = (
            (new - old) / seconds
            for new, old in zip([asleep.value, *map(processor_seconds, groups)], before, strict=True)
        )
        print(
            f"{count:3} workers joined in {joined:4.1f} s. Efficiency {slept / count:.1%}. Cores busy: {theirs:.2f} in "
            f"the workers, {stores:.2f} in PostgreSQL. Connections: {len(pids)}",
            flush=True,
        )
    finally:
        for worker in workers:
            if worker.is_alive():
                psutil.Process(worker.pid).suspend()  # or it would replace its solver
        for process in psutil.Process().children(recursive=True):
            process.kill()


def send(url: str, with_job: bool) -> None:
    """Creates the store, or sends the job."""
    with closing(Database(url)) as database:
        database.migrate()
        queue = Queue(database, 0)
        if with_job:
            body = orjson.dumps(next(iter(OPERATIONS["plan"].examples.values())) | {"budget": {"seconds": 600}})
            job = jobs.Submission("owner", "plan", body, Outline(seconds=600), "", None)
            database.write_now(jobs.accept, job, queue.enqueue, 1, 1)
        queue.close()
    os._exit(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[16, 64])
    parser.add_argument("--seconds", type=float, default=12)
    options = parser.parse_args()
    vars(cumulant)["plan"], helping.KINDS["sleep"], vars(solver)["forks"] = lead, lambda *_: sleep, FORKS
    gc.freeze()
    with Postgres() as postgres, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for count in options.workers:
            measure(postgres, count, options.seconds, folder)


if __name__ == "__main__":
    main()
