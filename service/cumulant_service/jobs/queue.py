"""The durable queue, and the only module that knows DBOS.

A workflow is one turn of a job at one process. It replays no work, as the job's own row says what is left to do.
A helper's turn is a child workflow, named after its job and behind every job in the same queue. The parent never waits
for one, as it may come and go at any time.
"""

import queue
import random
import threading
import uuid
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

import sqlalchemy as sa
import structlog
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions, WorkflowStatus

from cumulant.solving.journal import Offer, Workers
from cumulant_service.http.problems import Problem
from cumulant_service.store import executors, jobs
from cumulant_service.store.database import Database, as_problems

_APPLICATION = "cumulant"
_QUEUE = "jobs"
_WORKFLOW, _HELPING = "run_job", "help_job"
_VERSION = "1"  # by default DBOS hashes the source, and an upgrade would strand every waiting job
_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
_POLL_SECONDS = (0.1, 0.2, 0.4, 0.8)  # an idle worker's delay: the least that keeps all workers within the rate
_POLLS_A_SECOND = 80
_BEAT_SECONDS, _MISSED_BEATS = 1.0, 4  # a dead worker's delay, against taking a slow one for dead
_INSPECTORS = 4  # processes that read the whole queue in a beat, on average: all would cost the square of their number
_LAST = 2**31 - 1  # of all priorities
_CLOSING_SECONDS = 4  # for turns to be given back, within the server's grace
_SWEPT_AT_ONCE = 2000

log = structlog.get_logger()


class Call(NamedTuple):
    """For so many more helpers."""

    offer: Offer
    helpers: int
    answered: threading.Event  # once they are in the queue, where they can be counted


CallHelpers = Callable[[Call], None]


class Queue:
    def __init__(self, database: Database, slots: int) -> None:
        """`slots` is how many jobs this process runs at once."""
        self._database, self._slots = database, slots
        self.id = uuid.uuid4().hex
        self._cores = executors.own_cores()
        self._everyone: list[sa.Row] = []  # as of the last beat
        self._holders: set[str] = set()  # of turns. One may have no heartbeat, if it stopped before giving its back.
        self._launched = False
        self.closing = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="heartbeat", daemon=True)
        self._seen: dict[str, int | None] = {}
        self._missed: Counter[str] = Counter()
        DBOS.migrate(database.url)
        self._client = DBOSClient(
            system_database_engine=database.engine,
            serializer=DBOSPortableJSONSerializer(),
            application_name=_APPLICATION,
            retry_connection_errors=False,
        )
        self._width, self.poll_seconds = 0, 0.0
        self._configure([slots])
        self._heart.start()

    @property
    def workers(self) -> Workers:
        return executors.as_workers(self._everyone)

    def free_workers(self) -> Workers:
        """This one, and those that run no job."""
        if not self.other_seats(threaded=True):
            return self.workers
        busy = {workflow.executor_id for workflow in self._workflows(["PENDING"], name=_WORKFLOW)} - {self.id}
        return executors.as_workers([row for row in self._everyone if row.id not in busy])

    def other_seats(self, threaded: bool) -> int:
        """How many helpers a job could have: one in each other process, or one on each core that has a solver."""
        each = [min(row.slots, 1 if threaded else row.cores["count"]) for row in self._everyone if row.cores]
        return max(sum(each) - 1, 0)

    def has_waiting_jobs(self) -> bool:
        return bool(self._workflows(["ENQUEUED"], name=_WORKFLOW, limit=1))

    def enqueue(self, connection: sa.Connection, job: sa.Row) -> None:
        options = _options(_WORKFLOW, job.workflow, max(job.priority, 1))
        self._client.enqueue_in_transaction(connection, options, job.id, job.workflow)

    def helpers_lacking(self, job_id: str, offer: Offer, wanted: int) -> int:
        """None while jobs are waiting."""
        called = self._workflows(["ENQUEUED", "PENDING"], workflow_id_prefix=_family(job_id, offer))
        return 0 if len(called) >= wanted or self.has_waiting_jobs() else wanted - len(called)

    def _start_helper(self, job_id: str, offer: Offer) -> None:
        """In the job's workflow. One that was recovered is first given back the children that it had before.

        DBOS tries this until the store is back, so the turn itself must not wait for it.
        """
        child = _family(job_id, offer) + uuid.uuid4().hex
        options, arguments = _options(_HELPING, child, _LAST), (job_id, child, offer.key, offer.threaded)
        try:
            while self._client.enqueue(options, *arguments).workflow_id != child:
                pass
        except Exception as error:  # the job calls again
            log.warning("no helper", job_id=job_id, error=str(error))

    def launch(
        self,
        run: Callable[[str, str, CallHelpers], Future[None]],
        assist: Callable[[str, str, str, bool], Future[None]],
    ) -> None:
        """From now on each turn that we get is started from a thread of its own."""

        @DBOS.workflow(name=_WORKFLOW, max_recovery_attempts=None)  # the job's row counts its deaths
        def run_job(job_id: str, workflow_id: str) -> None:
            calls: queue.SimpleQueue[Call | None] = queue.SimpleQueue()
            turn = run(job_id, workflow_id, calls.put)
            turn.add_done_callback(lambda _: calls.put(None))
            try:
                while call := calls.get():
                    for _ in range(call.helpers):
                        if not turn.done():
                            self._start_helper(job_id, call.offer)
                    call.answered.set()
            finally:
                turn.result()

        @DBOS.workflow(name=_HELPING, max_recovery_attempts=None)
        def help_job(job_id: str, workflow_id: str, key: str, threaded: bool) -> None:
            assist(job_id, workflow_id, key, threaded).result()

        DBOS(
            config={
                "name": _APPLICATION,
                "system_database_url": self._database.url,
                "system_database_engine": self._database.engine,
                "application_version": _VERSION,
                "executor_id": self.id,
                "serializer": DBOSPortableJSONSerializer(),
                "run_migrations": False,
                "use_listen_notify": False,
                "log_level": "WARNING",
            }
        )
        DBOS.listen_queues([_QUEUE] if self._slots else [])
        DBOS.launch()
        self._launched = True

    def wake(self) -> None:
        if self._launched and self._slots:
            DBOS.wake_queue(_QUEUE)

    def close(self) -> None:
        """Takes no more jobs, and waits a little for those in hand to be given back."""
        launched, self._launched = self._launched, False
        self.closing.set()
        if launched:
            DBOS.destroy(workflow_completion_timeout_sec=_CLOSING_SECONDS)
        self._heart.join(2)
        with suppress(Problem):
            self._database.write_now(executors.remove, [self.id])

    def _beat(self) -> None:
        while not self.closing.is_set():
            try:
                self._everyone = rows = self._database.write_now(executors.beat, self.id, self._slots, self._cores)
                self._configure([row.slots for row in rows])
                if random.random() < _INSPECTORS / len(rows):
                    self._holders = {turn.executor_id for turn in self._workflows(["PENDING"]) if turn.executor_id}
                    self._sweep()
                self._recover_the_silent({row.id: row.beats for row in rows})
            except Exception as error:
                self._missed.clear()  # the others may be cut off from the store too
                log.warning("no heartbeat", error=str(error))
            self.closing.wait(_BEAT_SECONDS)

    def _configure(self, slots: list[int]) -> None:
        """DBOS has one limit for all processes, so it is the largest's. A smaller one gives back what it cannot run."""
        width, least = max(*slots, 1), sum(map(bool, slots)) / _POLLS_A_SECOND
        seconds = next((each for each in _POLL_SECONDS if each >= least), _POLL_SECONDS[-1])
        if (width, seconds) != (self._width, self.poll_seconds):
            self._client.register_queue(_QUEUE, worker_concurrency=width, polling_interval_sec=seconds)
            self._width, self.poll_seconds = width, seconds

    def _recover_the_silent(self, beats: dict[str, int]) -> None:
        """Silence is counted in our own beats, so no two clocks need agree."""
        now = {executor: beats.get(executor) for executor in (self._holders | set(beats)) - {self.id}}
        self._missed = Counter({e: self._missed[e] + 1 for e in now if e in self._seen and now[e] == self._seen[e]})
        self._seen = now
        dead = [executor for executor, missed in self._missed.items() if missed >= _MISSED_BEATS]
        if dead and self._launched:
            if recovered := DBOS.recover_workflows(dead):
                log.info("taking over from silent processes", turns=len(recovered))
            self._database.write_now(executors.remove, dead)
            self._holders -= set(dead)

    def _sweep(self) -> None:
        """Deletes ended workflows. One that left its job unfinished, say on a commit in doubt, gets a successor."""
        if ended := [workflow.workflow_id for workflow in self._workflows(_ENDED, limit=_SWEPT_AT_ONCE)]:
            self._database.write_now(jobs.rescue, ended, self.enqueue)
            self._client.delete_workflows(ended)

    def _workflows(self, statuses: list[str], **filters: Any) -> list[WorkflowStatus]:
        filters = {"name": [_WORKFLOW, _HELPING]} | filters
        with as_problems():
            return self._client.list_workflows(status=statuses, load_input=False, load_output=False, **filters)


def _family(job_id: str, offer: Offer) -> str:
    return f"{job_id}-{offer.key}-"


def _options(name: str, workflow_id: str, priority: int) -> EnqueueOptions:
    return EnqueueOptions(
        workflow_name=name, queue_name=_QUEUE, workflow_id=workflow_id, app_version=_VERSION, priority=priority
    )
