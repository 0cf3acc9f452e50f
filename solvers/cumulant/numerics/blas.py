"""BLAS's own threads spin while they wait for each other, so on cores that are already busy they make it far slower."""

import functools
import importlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_holders: list[Any] = []  # the limit is the process's, so only the first sets it and only the last lifts it


@functools.cache
def _libraries() -> ThreadpoolController:
    importlib.import_module("scipy.linalg")  # which brings a BLAS of its own
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    with _lock:
        _holders.append(_holders[0] if _holders else _libraries().limit(limits=count))
    try:
        yield
    finally:
        with _lock:
            limit = _holders.pop()
            if not _holders:
                limit.restore_original_limits()
