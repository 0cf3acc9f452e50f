"""Solver processes are forks of one template that has every kernel loaded, so a new one is ready in milliseconds."""

import multiprocessing
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from multiprocessing import forkserver, util
from multiprocessing.process import BaseProcess
from pathlib import Path

import psutil

from cumulant.solving import machine
from cumulant_service.process.settings import MB, Settings

# By default glibc keeps freed arrays of up to 32 MB, in a heap for each thread, which can double a solver's memory.
# From 4 MB NumPy asks for huge pages, so taking those afresh costs little.
_ALLOCATOR = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_THRESHOLD_": str(4 * MB), "MALLOC_TRIM_THRESHOLD_": str(16 * MB)}
_MOST_COMPILERS = 8  # each holds its own Numba, and compiles the shared helpers again

forks = multiprocessing.get_context("forkserver")


def start_template(settings: Settings) -> None:
    """Returns at once, so that the template loads while this process does."""
    library = Path(find_spec("cumulant").origin).parent  # type: ignore[union-attr, arg-type]
    cache = os.environ.get("NUMBA_CACHE_DIR") or library
    if os.path.exists(cache) and not os.access(cache, os.W_OK):
        os.environ["NUMBA_CACHE_DIR"] = str(settings.data_dir.resolve() / "kernels")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each request raises it to its own share of the cores
    os.environ.update(_ALLOCATOR)
    os.environ["PYTHONSAFEPATH"] = "1"  # or the template would import from the working folder
    vars(sys.modules["__main__"]).pop("__file__", None)  # or every fork would run the command's script again
    forks.set_forkserver_preload([f"{__package__}.{'template' if settings.precompile else 'tasks'}"])
    forkserver.ensure_running()


def end_children() -> None:
    children = psutil.Process().children(recursive=True)
    for child in children:
        with suppress(psutil.Error):
            child.kill()
    psutil.wait_procs(psutil.Process().children(), timeout=2)
    shutil.rmtree(util.get_temp_dir(), ignore_errors=True)  # it holds the template's socket


def compile_shares() -> int:
    return min(machine.cores(), _MOST_COMPILERS)


def start_compilers() -> list[BaseProcess]:
    """Processes that each compile one share of the kernels into the cache. The template has the first share."""
    spawn = multiprocessing.get_context("spawn")
    compilers: list[BaseProcess] = [spawn.Process(target=_compile, args=(n,)) for n in range(1, compile_shares())]
    for compiler in compilers:
        compiler.start()
    return compilers


def _compile(share: int) -> None:
    with tied_to_parent():
        from cumulant.numerics.kernels import compile_all

        compile_all(share, compile_shares())


@contextmanager
def tied_to_parent() -> Iterator[None]:
    """Meanwhile this process exits if its parent does, and leaves Ctrl-C to the parent."""
    parent, finished = os.getppid(), threading.Event()

    def watch() -> None:
        while not finished.wait(0.2):
            if os.getppid() != parent:
                os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()
