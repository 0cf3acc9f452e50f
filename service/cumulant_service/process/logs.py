"""One JSON object a line on standard error, from our code and from the libraries'."""

import logging
import os
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

import orjson
import structlog

# The `request_id` or `job_id` that every line carries.
context: ContextVar[dict[str, str]] = ContextVar("context", default={})  # noqa: B039 (replaced, never changed)


def configure(level: str = "info") -> None:
    steps: list[structlog.typing.Processor] = [structlog.processors.format_exc_info, _render]
    structlog.configure(
        processors=steps,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Lines(),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *steps],
            foreign_pre_chain=[structlog.stdlib.add_logger_name],
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("dbos").addHandler(logging.NullHandler())  # or it adds one that writes plain text
    logging.captureWarnings(True)


def _render(logger: Any, level: str, line: structlog.typing.EventDict) -> str:
    stamp = {"timestamp": datetime.now(UTC), "level": level, "event": line["event"]}
    return orjson.dumps({**stamp, **line, **context.get()}, default=repr, option=orjson.OPT_UTC_Z).decode()


class _Lines:
    """Drops a line that cannot be written, so that a full disk does not fail requests."""

    def write(self, line: str) -> None:
        with suppress(OSError):
            os.write(2, f"{line}\n".encode())

    debug = info = warning = error = write
