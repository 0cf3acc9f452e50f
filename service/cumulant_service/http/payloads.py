"""Bytes that may be large. A large payload is a scratch file, so only its name passes between processes."""

import fcntl
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from cumulant_service.http.problems import DISK_FULL

Payload = bytes | Path
CHUNK = 2**20
MOST_IN_MEMORY = 4 * CHUNK

_deleter = ThreadPoolExecutor(1, "deleter")


def size_of(payload: Payload) -> int:
    return len(payload) if isinstance(payload, bytes) else payload.stat().st_size


def read(payload: Payload) -> bytes:
    return payload if isinstance(payload, bytes) else payload.read_bytes()


def chunks(payload: Payload) -> Iterator[bytes]:
    if isinstance(payload, bytes):
        yield from (payload[start : start + CHUNK] for start in range(0, len(payload), CHUNK))
    else:
        with payload.open("rb") as file:
            yield from iter(lambda: file.read(CHUNK), b"")


def discard(payload: Payload | None) -> None:
    """On another thread, as deleting a gigabyte takes a good part of a second."""
    if isinstance(payload, Path):
        _deleter.submit(payload.unlink, missing_ok=True)


def append(pieces: list[bytes], path: Path) -> None:
    with path.open("ab") as file:
        file.writelines(pieces)


def write(pieces: Iterable[bytes | memoryview], path: Path) -> Payload:
    """The pieces as this file. If the disk fills, they stay in memory, so that what is stored can still be read."""
    pieces = iter(pieces)
    written, rest = 0, b""
    try:
        with path.open("wb", buffering=0) as file:
            for piece in pieces:
                rest = memoryview(piece)  # type: ignore[assignment]
                while rest:
                    count = file.write(rest)
                    written, rest = written + count, rest[count:]
    except BaseException as error:
        try:
            if isinstance(error, OSError) and error.errno in DISK_FULL:
                return b"".join([path.read_bytes() if written else b"", rest, *pieces])
            raise
        finally:
            discard(path)
    return path


def keep(pieces: Iterable[bytes | memoryview], size: int, path: Path) -> Payload:
    return b"".join(pieces) if size <= MOST_IN_MEMORY else write(pieces, path)


class Scratch:
    """This process's own folder. It holds a lock on it, so that the next to start can clear up after a crash."""

    def __init__(self, parent: Path) -> None:
        parent.mkdir(exist_ok=True)
        turn = _lock(parent, fcntl.LOCK_EX)
        for folder in parent.iterdir():
            with suppress(OSError):
                os.close(_lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB))
                shutil.rmtree(folder)
        self.folder = Path(tempfile.mkdtemp(dir=parent.resolve()))
        self._held = _lock(self.folder, fcntl.LOCK_EX)
        os.close(turn)
        self._numbers = itertools.count()

    def new_path(self) -> Path:
        return self.folder / str(next(self._numbers))

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        os.close(self._held)


def _lock(folder: Path, how: int) -> int:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
