"""Every failure as a problem document (RFC 9457)."""

import errno
from http import HTTPStatus
from typing import Any

import orjson
import structlog

from cumulant.errors import CumulantError

MEDIA_TYPE = "application/problem+json"
STATUS_OF = {
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "timeout": 408,
    "conflict": 409,
    "too_large": 413,
    "unsupported_media_type": 415,
    "invalid_request": 422,
    "invalid_model": 422,
    "zero_probability": 422,
    "budget_too_small": 422,
    "overloaded": 429,
    "internal_error": 500,
    "solver_crashed": 503,
    "unavailable": 503,
    "storage_full": 507,
}
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Problem(Exception):
    def __init__(self, code: str, detail: str, extra: dict[str, Any] | None = None) -> None:
        super().__init__(code, detail, extra)
        self.code, self.detail, self.extra = code, detail, extra or {}
        self.status = STATUS_OF.get(code, 422)

    def json(self) -> bytes:
        document = {
            "type": "about:blank",
            "title": HTTPStatus(self.status).phrase,
            "status": self.status,
            "code": self.code,
            "detail": self.detail.encode(errors="replace").decode(),
        }
        return orjson.dumps(self.extra | document, option=orjson.OPT_SERIALIZE_NUMPY)

    def headers(self) -> dict[str, str]:
        if self.status == 401:
            return {"WWW-Authenticate": "Bearer"}
        return {"Retry-After": "1"} if self.status in (429, 503) else {}


def storage_full() -> Problem:
    return Problem("storage_full", "The server's disk is full. Delete models or jobs, or ask its operator for room.")


def as_problem(error: Exception) -> Problem:
    """An error that we did not foresee is logged."""
    if isinstance(error, Problem):
        return error
    if isinstance(error, CumulantError) and error.code != "internal_error":
        return Problem(error.code, error.detail, error.extra)
    if isinstance(error, MemoryError):
        return Problem("too_large", "The server ran out of memory on this request. Send a smaller one.")
    if isinstance(error, OSError) and error.errno in DISK_FULL:
        return storage_full()
    structlog.get_logger().error("unexpected error", exc_info=error)
    return Problem("internal_error", "This is a fault in Cumulant. Please report it, with the X-Request-Id header.")
