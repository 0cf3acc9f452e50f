"""What every question shares: the model, the budget, and whether it is answered here or by a server."""

import contextlib
import dataclasses
import functools
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from cumulant.errors import InvalidModel, InvalidRequest
from cumulant_service.cli import display
from cumulant_service.cli.exits import INTERRUPTED

if TYPE_CHECKING:
    from cumulant.model.model import Model
    from cumulant.solving.budget import Control
    from cumulant.solving.journal import Journal

_MAX_INLINE_BYTES = 20_000  # a larger file is worth an upload, which costs a request and stays stored
NOWHERE_TO_WRITE = "compiled code cannot be kept, so each run compiles. Set NUMBA_CACHE_DIR to a writable folder."

OnResults = Callable[[list[dict[str, Any]]], None]
Source = Annotated[Path, Argument(metavar="MODEL", help="A model file, which may be gzipped, or - for standard input.")]
Format = Annotated[str | None, Option(help="Such as uai, bif or json. By default, from the file's name.")]
Url = Annotated[str | None, Option(envvar="CUMULANT_URL", help="Ask this server, and solve nothing here.")]
Key = Annotated[str | None, Option(envvar="CUMULANT_API_KEY", help="The server's API key.")]
AsJson = Annotated[bool, Option("--json", help="Print the answer as the HTTP service gives it.")]


@dataclasses.dataclass
class ModelFile:
    source: Source
    format: Format = None
    encoding: Annotated[str | None, Option(help="The model file's, such as cp1252. By default UTF-8.")] = None

    @functools.cached_property
    def model(self) -> "Model":
        from cumulant import formats

        try:
            if str(self.source) == "-":
                model = formats.read(sys.stdin.buffer.read(), self.format or "json", self.encoding)
            else:
                model = formats.load(self.source, self.format, self.encoding)
        except InvalidModel as error:
            raise InvalidModel(f"{self.source}: {error.detail}") from None
        for warning in model.warnings:
            self.warn(warning)
        return model

    def warn(self, warning: str) -> None:
        display.warn([warning])


@dataclasses.dataclass
class Session(ModelFile):
    seconds: Annotated[float | None, Option("--seconds", "-s", help="The time allowed. By default 10.")] = None
    memory_mb: Annotated[float | None, Option(help="The memory allowed. By default 2048.")] = None
    gap: Annotated[float | None, Option(help="Stop once upper - lower is at most this.")] = None
    fields: Annotated[Path | None, Option(help="A JSON file of further fields, as in the HTTP request.")] = None
    url: Url = None
    key: Key = None
    as_json: AsJson = False

    def __post_init__(self) -> None:
        self.interrupted = False
        self._warnings: list[str] = []

    def warn(self, warning: str) -> None:
        """About an input file. It is printed now, and is in the JSON too."""
        super().warn(warning)
        self._warnings.append(warning)

    def ask(self, operation: str, on_results: OnResults | None = None, **given: Any) -> dict[str, Any]:
        """The answer, ready for orjson. Options that were not given are None.

        With `on_results`, a batch's results go there as they come, and are not in the answer.
        """
        from cumulant.formats.document import parse_json
        from cumulant_service.operations import OPERATIONS

        try:
            body = parse_json(self.fields.read_bytes()) if self.fields else {}
        except InvalidRequest as error:
            raise InvalidRequest(f"{self.fields}: {error.detail}") from None
        body |= {name: value for name, value in given.items() if value is not None}
        budget = {name: value for name in ("seconds", "memory_mb", "gap") if (value := getattr(self, name)) is not None}
        if budget and isinstance(body.setdefault("budget", {}), dict):
            body["budget"] |= budget
        model, request = self.model, OPERATIONS[operation].parse(body | {"model": {}})
        with self._control(request.budget.seconds, prints=on_results is not None) as control:
            if self.url is None:
                if on_results is not None:
                    control = dataclasses.replace(control, journal=_passing_on(on_results))
                return OPERATIONS[operation].execute(model, request, control)
            from cumulant_service.client import Client

            with Client(self.url, self.key) as client:
                is_large = self.source.is_file() and self.source.stat().st_size > _MAX_INLINE_BYTES
                sent = client.upload(self.source, self.format, self.encoding) if is_large else model
                if on_results is None:
                    return client.answer(operation, sent, control=control, **body)
                job = client.submit(operation, sent, **body)
                with job.cancelled_if_interrupted():
                    for results in job.pages(control=control):
                        on_results(results)
                return job.state["result"]

    def show(self, answer: dict[str, Any], for_people: Callable[[dict[str, Any]], str | bytes]) -> None:
        """Print the JSON, or what `for_people` makes of it."""
        import orjson

        from cumulant.operations.outputs import writing

        if self.as_json:
            answer["diagnostics"]["warnings"][:0] = self._warnings
        text: str | bytes = writing.as_json(answer) + b"\n"
        if not self.as_json:
            text = for_people(orjson.loads(text))
            display.warn(answer["diagnostics"]["warnings"])
        display.write(text)

    @contextlib.contextmanager
    def _control(self, seconds: float, prints: bool) -> Iterator["Control"]:
        """The first Ctrl-C asks for the best answer so far, and a second one aborts."""
        from cumulant.solving.budget import Control
        from cumulant_service.client.progress_bar import progress_bar

        def interrupt(*_: Any) -> None:
            self.interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        before = signal.signal(signal.SIGINT, interrupt)
        try:
            with progress_bar(
                seconds, shown=sys.stderr.isatty() and not (prints and sys.stdout.isatty())
            ) as on_progress:
                yield Control(cancelled=lambda: self.interrupted, on_progress=on_progress)
        finally:
            signal.signal(signal.SIGINT, before)


def _passing_on(on_results: OnResults) -> "Journal":
    import orjson

    from cumulant.solving.journal import Done, LocalJournal

    class PassingOn(LocalJournal):
        def finish(self, key: str, items: range, done: Done) -> None:
            super().finish(key, items, done)
            on_results(list(map(orjson.loads, (done.lines or b"").splitlines())))

    return PassingOn()


def _explaining_compilation() -> contextlib.AbstractContextManager[Any]:
    """Or the first runs after an install would seem slow for no reason."""
    from numba.core import event

    from cumulant.numerics import kernel_cache

    class Note(event.Listener):
        is_given = False

        def on_start(self, _: Any) -> None:
            if not self.is_given:
                ahead = "compiling for the first use. `cumulant compile` does all of it ahead."
                print("note:", ahead if kernel_cache.is_writable() else NOWHERE_TO_WRITE, file=sys.stderr)
            self.is_given = True

        def on_end(self, _: Any) -> None:
            pass

    return event.install_listener("numba:compile", Note())


def with_session(question: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(question)
    def command(session: Session, **options: Any) -> None:
        with _explaining_compilation():
            question(session, **options)
        if session.interrupted:
            raise typer.Exit(INTERRUPTED)

    return command
