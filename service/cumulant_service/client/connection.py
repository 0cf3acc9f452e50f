"""Requests over httpx, repeated only where that is safe."""

import math
import random
import time
from collections.abc import Iterator
from typing import Any

import httpx
import orjson

from cumulant.errors import CumulantError, InvalidRequest
from cumulant_service.client.errors import ServiceError, Unavailable, from_problem

_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_FIRST_PAUSE = 0.25  # seconds, doubled at each retry: a quick recovery, against load on a struggling server
_MAX_PAUSE = 60.0  # past this, the caller would rather have the error
_JITTER = 1.25  # the most that a pause is stretched, so that clients do not come back together
_PATIENT_PAUSE = 2.0  # the longest, where a job is at stake
_PATIENCE_SECONDS = 30.0  # for each of the `retries` then: a restart or an upgrade must fit
_TIMEOUT = httpx.Timeout(780, connect=10)  # a server may take 90 s to start, 600 to read a model and 40 to solve it


class Connection:
    def __init__(self, url: str, key: str | None, retries: int, **options: Any) -> None:
        self._retries = retries
        headers = {"Authorization": f"Bearer {key.strip()}"} if key else {}
        options = {"timeout": _TIMEOUT, **options}
        if key and not (key.isascii() and key.strip().isprintable()):
            raise InvalidRequest("key: must be plain ASCII.")
        try:
            self.http = httpx.Client(base_url=url, headers=headers | dict(options.pop("headers", {})), **options)
        except httpx.InvalidURL as error:
            raise InvalidRequest(f"url: {error}.") from None
        if self.http.base_url.scheme not in ("http", "https"):
            raise InvalidRequest("url: must start with http:// or https://.")

    def send(
        self, method: str, path: str, *, repeatable: bool = False, patient: bool = False, **request: Any
    ) -> httpx.Response:
        """A request that the server turned away, or never saw, is sent again.

        One whose answer was lost may have had its effect, and is sent again only if it is a GET or `repeatable`.
        One that is `patient`, or may have started a job, is tried for long enough to outlast the server's restart.
        """
        repeatable = repeatable or method == "GET"
        attempt, waited = 0, 0.0
        while True:
            pause = min(_FIRST_PAUSE * 2**attempt, _PATIENT_PAUSE if patient else math.inf)
            try:
                response = self.http.request(method, path, **request)
            except httpx.RequestError as fault:
                address = self.http.base_url.copy_with(userinfo=b"")
                error: CumulantError = Unavailable(f"No answer from {address}: {str(fault) or type(fault).__name__}.")
                is_safe = repeatable or isinstance(fault, _NEVER_SENT)
                patient = patient or ("Prefer" in request.get("headers", ()) and not isinstance(fault, _NEVER_SENT))
            else:
                if response.is_success:
                    return response
                error, wait = _error(response), response.headers.get("Retry-After", "")
                is_safe = error.code in ("overloaded", "unavailable") and (repeatable or wait.isdecimal())
                pause = float(wait) if wait.isdecimal() else pause
            is_spent = waited >= self._retries * _PATIENCE_SECONDS if patient else attempt >= self._retries
            if not is_safe or is_spent or pause > _MAX_PAUSE:
                raise error
            time.sleep(pause * random.uniform(1, _JITTER))
            attempt, waited = attempt + 1, waited + pause

    def json(self, method: str, path: str, **request: Any) -> Any:
        return json_of(self.send(method, path, **request))

    def pages(self, path: str, **parameters: Any) -> Iterator[dict[str, Any]]:
        while True:
            page = self.json("GET", path, params={key: value for key, value in parameters.items() if value})
            yield from page["items"]
            if not page["next_cursor"]:
                return
            parameters["cursor"] = page["next_cursor"]


def json_of(response: httpx.Response) -> Any:
    try:
        return orjson.loads(response.content)
    except orjson.JSONDecodeError:
        raise ServiceError(f"The answer from {response.url.path} is not JSON. Check the server's URL.") from None


def _error(response: httpx.Response) -> CumulantError:
    if response.headers.get("Content-Type", "").startswith("application/problem+json"):
        problem = json_of(response)
        if isinstance(problem, dict) and "code" in problem:
            return from_problem(problem)
    # Something in front of the server has answered.
    codes = {401: "unauthorized", 413: "too_large", 429: "overloaded", **dict.fromkeys((502, 503, 504), "unavailable")}
    detail = f"{response.url.path} answered {response.status_code} {response.reason_phrase}."
    return from_problem({"code": codes.get(response.status_code, "internal_error"), "detail": detail})
