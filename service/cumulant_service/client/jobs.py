"""A job on the server, and following it to its end."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote

import httpx

from cumulant.errors import CumulantError
from cumulant.operations.batches.results import CaseProblem, CaseResult
from cumulant.solving.bracket import Bracket
from cumulant.solving.budget import Control, Progress
from cumulant_service.client import results
from cumulant_service.client.connection import Connection
from cumulant_service.client.errors import Conflict, Overloaded, Unavailable, from_problem
from cumulant_service.client.progress_bar import progress_bar

_WATCHING_SECONDS = 0.25  # a livelier bar and a quicker cancel, against more requests
_WAITING_SECONDS = 30  # the longest that a server holds a request
_TIMEOUT = httpx.Timeout(2 * _WAITING_SECONDS, connect=10)
_PAGE_CASES = 20_000


class Job:
    """`state` is the job's document as the server last gave it, less a batch's `result.results`."""

    def __init__(self, connection: Connection, state: dict[str, Any]) -> None:
        self._connection = connection
        self._was_cancelled = False
        self._path = f"/v1/jobs/{quote(state['id'], safe='')}"
        self.id: str = state["id"]
        self.state = state

    def __repr__(self) -> str:
        return f"<Job {self.id}: {self.state['operation']}, {self.status}>"

    @property
    def status(self) -> str:
        return self.state["status"]

    @property
    def has_ended(self) -> bool:
        return self.status not in ("queued", "running")

    @property
    def progress(self) -> Progress:
        latest = self.state["progress"]
        return Progress(latest["seconds"], results.decoded(Bracket, latest["log_z"]), latest.get("done"))

    @property
    def jobs_ahead(self) -> int | None:
        """While it is queued."""
        return self.state.get("jobs_ahead")

    def refresh(self, wait: float = 0) -> None:
        """Fetch the state, after up to `wait` seconds unless the job ends first."""
        self.state = self._ask("GET", "", wait=wait, results=False)

    def request(self) -> dict[str, Any]:
        """The body that it was sent with."""
        return self._ask("GET", "/request")

    def cancel(self) -> None:
        """Ask it to stop. `result` then gives the best answer so far."""
        self.state = self._ask("POST", "/cancel", results=False)

    @contextmanager
    def cancelled_if_interrupted(self) -> Iterator[None]:
        try:
            yield
        except (KeyboardInterrupt, BrokenPipeError):
            with suppress(CumulantError):
                self._connection.send("POST", f"{self._path}/cancel", repeatable=True, params={"results": False})
            raise

    def delete(self) -> None:
        self._connection.send("DELETE", self._path)

    def result(self, *, progress: bool = False, control: Control | None = None) -> Any:
        """Wait for the end, and return what the library's function would have."""
        return results.result_of(self.state["operation"], self.answer(progress=progress, control=control))

    def answer(self, *, progress: bool = False, control: Control | None = None) -> dict[str, Any]:
        """The same, in the shape of the HTTP answer."""
        self._wait(progress, control)
        if self.state["operation"] == "infer_batch" and "results" not in self.state["result"]:
            return self._ask("GET", "")["result"]
        return self.state["result"]

    def cases(self, start: int = 0) -> Iterator[CaseResult | CaseProblem]:
        """A batch's results in order, as they come, with only a page of them in memory."""
        for page in self.pages(start):
            yield from results.decoded(Sequence[CaseResult | CaseProblem], page)

    def pages(self, start: int = 0, control: Control | None = None) -> Iterator[list[dict[str, Any]]]:
        """The same, some at a time and in their HTTP shape. Afterwards `state` has the batch's counts."""
        cursor, wait = str(start), _WATCHING_SECONDS if control else _WAITING_SECONDS
        while cursor is not None:
            try:
                page = self._ask("GET", "/results", cursor=cursor, limit=_PAGE_CASES, wait=wait)
            except Conflict:
                if self.state["operation"] != "infer_batch":
                    raise
                break  # it ended before its first case, and its own problem says why
            cursor = page["next_cursor"]
            if page["items"]:
                yield page["items"]
            if control:
                self._watch(0, control)
        self._wait(False, control)

    def _wait(self, progress: bool, control: Control | None) -> None:
        """For the end. Raises unless there is a result."""
        with progress_bar(self.state.get("seconds"), shown=progress) as show:
            while not self.has_ended:
                self._watch(_WATCHING_SECONDS if progress or control else _WAITING_SECONDS, control)
                if self.status != "queued":
                    show(self.progress)
        if self.state.get("result") is None and self.state.get("problem") is None:
            self.refresh()  # a list of jobs leaves their results out
        if self.state.get("problem") is not None:
            raise from_problem(self.state["problem"])
        if self.state.get("result") is None:
            raise Conflict(f"Job {self.id} was cancelled before it had an answer.")

    def _watch(self, wait: float, control: Control | None) -> None:
        if control and not self._was_cancelled and control.cancelled():
            self._was_cancelled = True
            self.cancel()
        self.refresh(wait)
        if control and self.status != "queued":
            control.on_progress(self.progress)

    def _ask(self, method: str, path: str, **parameters: Any) -> Any:
        options = {"repeatable": True, "patient": True, "timeout": _TIMEOUT, "params": parameters}
        try:
            return self._connection.json(method, self._path + path, **options)
        except (Unavailable, Overloaded) as error:
            detail = f"{error.detail} Job {self.id} is kept on the server, and can be followed by that id."
            raise type(error)(detail, **error.extra, job_id=self.id) from None
