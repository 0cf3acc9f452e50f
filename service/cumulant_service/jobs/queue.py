"""The durable queue, and the only module that knows DBOS.

A workflow is one turn of a job at one process. It has no steps to replay, as the job's own row says what is left to do.
"""

import threading
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import sqlalchemy as sa
import structlog
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions, WorkflowStatus

from cumulant_service.http.problems import Problem
from cumulant_service.store import executors, jobs
from cumulant_service.store.database import Database

_APPLICATION = "cumulant"
_QUEUE = "jobs"
_WORKFLOW = "run_job"
_VERSION = "1"  # by default DBOS hashes the source, and an upgrade would strand every waiting job
_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
_POLL_SECONDS = 0.1  # an idle worker's delay, against its queries
_BEAT_SECONDS, _MISSED_BEATS = 1.0, 4  # a dead worker's delay, against taking a slow one for dead
_PRIORITY_EPOCH = 1_750_000_000  # a priority has 32 bits

log = structlog.get_logger()


class Queue:
    def __init__(self, database: Database, slots: int) -> None:
        """`slots` is how many jobs this process runs at once."""
        self._database, self._slots = database, slots
        self._id = uuid.uuid4().hex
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
        self._width = 0
        self._widen(slots)
        self._heart.start()

    def enqueue(self, connection: sa.Connection, job: sa.Row) -> None:
        options = EnqueueOptions(
            workflow_name=_WORKFLOW,
            queue_name=_QUEUE,
            workflow_id=job.workflow,
            app_version=_VERSION,
            priority=max(1, job.created // 10**6 - _PRIORITY_EPOCH),
        )
        self._client.enqueue_in_transaction(connection, options, job.id, job.workflow)

    def launch(self, run: Callable[[str, str], None]) -> None:
        """From now on `run(job_id, workflow_id)` is called, on a thread of its own, for each job that we get."""

        @DBOS.workflow(name=_WORKFLOW, max_recovery_attempts=None)  # the job's row counts its deaths
        def run_job(job_id: str, workflow_id: str) -> None:
            run(job_id, workflow_id)

        DBOS(
            config={
                "name": _APPLICATION,
                "system_database_url": self._database.url,
                "system_database_engine": self._database.engine,
                "application_version": _VERSION,
                "executor_id": self._id,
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
            DBOS.destroy(workflow_completion_timeout_sec=4)
        self._heart.join(2)
        with suppress(Problem):
            self._database.write_now(executors.remove, [self._id])

    def _beat(self) -> None:
        while not self.closing.is_set():
            try:
                rows = self._database.write_now(executors.beat, self._id, self._slots)
                self._widen(max(row.slots for row in rows))
                self._recover_the_silent({row.id: row.beats for row in rows})
                self._sweep()
            except Exception as error:
                self._missed.clear()  # the others may be cut off from the store too
                log.warning("no heartbeat", error=str(error))
            self.closing.wait(_BEAT_SECONDS)

    def _widen(self, slots: int) -> None:
        """DBOS has one limit for all processes, so it is the largest's. A smaller one gives back what it cannot run."""
        if max(slots, 1) != self._width:
            self._client.register_queue(_QUEUE, worker_concurrency=max(slots, 1), polling_interval_sec=_POLL_SECONDS)
            self._width = max(slots, 1)

    def _recover_the_silent(self, beats: dict[str, int]) -> None:
        """Silence is counted in our own beats, so no two clocks need agree."""
        holders = {workflow.executor_id for workflow in self._workflows(["PENDING"]) if workflow.executor_id}
        now = {executor: beats.get(executor) for executor in (holders | set(beats)) - {self._id}}
        self._missed = Counter({e: self._missed[e] + 1 for e in now if e in self._seen and now[e] == self._seen[e]})
        self._seen = now
        dead = [executor for executor, missed in self._missed.items() if missed >= _MISSED_BEATS]
        if dead and self._launched:
            if recovered := DBOS.recover_workflows(dead):
                log.info("taking over from silent processes", turns=len(recovered))
            self._database.write_now(executors.remove, dead)

    def _sweep(self) -> None:
        """Deletes ended workflows. One that left its job unfinished, say on a commit in doubt, gets a successor."""
        if ended := [workflow.workflow_id for workflow in self._workflows(_ENDED, limit=2000)]:
            self._database.write_now(jobs.rescue, ended, self.enqueue)
            self._client.delete_workflows(ended)

    def _workflows(self, statuses: list[str], limit: int | None = None) -> list[WorkflowStatus]:
        return self._client.list_workflows(
            name=_WORKFLOW, status=statuses, limit=limit, load_input=False, load_output=False
        )
