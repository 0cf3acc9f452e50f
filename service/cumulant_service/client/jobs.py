"""A job on the server, and following it to its end."""

from typing import Any
from urllib.parse import quote

from cumulant.solving.bracket import Bracket
from cumulant.solving.budget import Control, Progress
from cumulant_service.client import results
from cumulant_service.client.connection import Connection
from cumulant_service.client.errors import Conflict, from_problem
from cumulant_service.client.progress_bar import progress_bar

_WATCHING_SECONDS = 0.25  # a livelier bar and a quicker cancel, against more requests
_WAITING_SECONDS = 30  # the longest that a server holds a request


class Job:
    """`state` is the job's document as the server last gave it."""

    def __init__(self, connection: Connection, state: dict[str, Any], seconds: float | None = None) -> None:
        self._connection = connection
        self._seconds = seconds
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

    def refresh(self, wait: float = 0) -> None:
        """Fetch the state, after up to `wait` seconds unless the job ends first."""
        self.state = self._connection.json("GET", self._path, params={"wait": wait})

    def cancel(self) -> None:
        """Ask it to stop. `result` then gives the best answer so far."""
        self.state = self._connection.json("POST", f"{self._path}/cancel", repeatable=True)

    def delete(self) -> None:
        self._connection.send("DELETE", self._path)

    def result(self, *, progress: bool = False, control: Control | None = None) -> Any:
        """Wait for the end, and return what the library's function would have."""
        return results.result_of(self.state["operation"], self.answer(progress=progress, control=control))

    def answer(self, *, progress: bool = False, control: Control | None = None) -> dict[str, Any]:
        """The same, in the shape of the HTTP answer."""
        was_cancelled = False
        with progress_bar(self._seconds, shown=progress) as show:
            while not self.has_ended:
                if control and not was_cancelled and (was_cancelled := control.cancelled()):
                    self.cancel()
                self.refresh(_WATCHING_SECONDS if progress or control else _WAITING_SECONDS)
                if self.status != "queued":
                    show(self.progress)
                    if control:
                        control.on_progress(self.progress)
        if self.state.get("result") is None and self.state.get("problem") is None:
            self.refresh()  # a list of jobs leaves their results out
        if self.state.get("result") is not None:
            return self.state["result"]
        if self.state.get("problem") is not None:
            raise from_problem(self.state["problem"])
        raise Conflict(f"Job {self.id} was cancelled before it had an answer.")
