"""Compiled loops. A kernel has one signature, read from its annotations, so `compile_all` can prepare every one."""

import functools
import importlib
import os
import pkgutil
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar, cast, get_type_hints

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from cumulant.numerics.kernel_cache import KernelCache

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])

# C-contiguous arrays. A kernel only reads one unless it is wrapped in `Out`.
Floats = Annotated[NDArray[np.float64], numba.float64, 1]
Singles = Annotated[NDArray[np.float32], numba.float32, 1]
Ints = Annotated[NDArray[np.int32], numba.int32, 1]
Longs = Annotated[NDArray[np.int64], numba.int64, 1]
Bools = Annotated[NDArray[np.bool_], numba.boolean, 1]
Shorts = Annotated[NDArray[np.uint16], numba.uint16, 1]
Bytes = Annotated[NDArray[np.uint8], numba.uint8, 1]
FloatRows = Annotated[NDArray[np.float64], numba.float64, 2]
SingleRows = Annotated[NDArray[np.float32], numba.float32, 2]
SingleBlocks = Annotated[NDArray[np.float32], numba.float32, 3]
IntRows = Annotated[NDArray[np.int32], numba.int32, 2]
LongRows = Annotated[NDArray[np.int64], numba.int64, 2]
Out = Annotated[T, "writable"]
Frozen = Annotated[T, "frozen"]  # a named tuple's field that is made by `frozen`. Its other arrays must be writable.

# Casts inside kernels, where every number is a machine word.
i64: Callable[[Any], int] = np.int64  # type: ignore[assignment]  # or Numba compiles a callee for each literal and width
u: Callable[[Any], int] = np.uint64  # type: ignore[assignment]  # an unsigned index is not checked for being negative

_SCALARS = {int: numba.int64, float: numba.float64, bool: numba.boolean}
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_INNER_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
# Lets sums vectorise. Unlike full fast-math it keeps infinities, which stand for impossible states.
_ANY_ORDER = {"reassoc", "contract", "nsz"}
_compilers: list[Callable[[], Any]] = []
_loading = threading.Lock()
_stops: tuple[float, float | None] = (0.0, None)  # their total length, and when the present one began


def clock() -> float:
    """The seconds that budgets count. They stand still while a kernel is compiled or loaded."""
    lost, since = _stops
    return (since or time.perf_counter()) - lost


@contextmanager
def _off_the_clock() -> Iterator[None]:
    global _stops
    with _loading:
        lost, since = _stops = _stops[0], time.perf_counter()
        try:
            yield
        finally:
            _stops = lost + time.perf_counter() - since, None


def _numba_type(hint: Any, writable: bool = False) -> Any:
    if hint in _SCALARS:
        return _SCALARS[hint]
    if hasattr(hint, "_fields"):  # Numba cannot convert a named tuple, so each array must be just as it is declared
        fields = get_type_hints(hint, include_extras=True).values()
        return numba.types.BaseTuple.from_types([_numba_type(field, writable=True) for field in fields], hint)
    element, dimensions, *marks = hint.__metadata__
    return numba.types.Array(element, dimensions, "C", readonly="frozen" in marks or not (writable or marks))


def frozen(array: NDArray) -> NDArray:
    view = array.view()
    view.flags.writeable = False
    return view


def kernel(function: Function, **options: Any) -> Function:
    """A loop called from Python. It is compiled, or loaded from the cache, at its first call."""

    @functools.cache
    def compiled() -> Any:
        hints = get_type_hints(function, include_extras=True)
        signature = tuple(_numba_type(hint) for name, hint in hints.items() if name != "return")
        with _off_the_clock():
            dispatcher = numba.njit(**_OPTIONS, **options)(function)
            dispatcher._cache = KernelCache(function, {"own": _OPTIONS | options, "inner": _INNER_OPTIONS})
            dispatcher.compile(signature)
            dispatcher.disable_compile()
            return dispatcher

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return compiled()(*arguments)

    _compilers.append(compiled)
    return cast(Function, call)


def vector_kernel(function: Function) -> Function:
    """A kernel whose sums may be taken in any order."""
    return kernel(function, fastmath=_ANY_ORDER)


def bare_kernel(function: Function) -> Function:
    """A vector kernel that allocates nothing, so that it need not count references to its arrays."""
    return kernel(function, fastmath=_ANY_ORDER, _nrt=False)


def strict_bare_kernel(function: Function) -> Function:
    """A bare kernel whose sums keep their order."""
    return kernel(function, _nrt=False)


def inner(function: Function) -> Function:
    """A function called from kernels in any file. It is compiled for each kind of kernel, with that one's rules."""
    return cast(Function, register_jitable(**_INNER_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """An inner function that is always inlined, since a call would copy every array of a large named tuple."""
    return cast(Function, register_jitable(**_INNER_OPTIONS, forceinline=True)(function))


def compile_all(share: int = 0, shares: int = 1) -> None:
    """Import the whole library and load its kernels.

    Several processes can each begin with one share. The first to finish works through the rest from the other end.
    """
    package = importlib.import_module("cumulant")
    for module in pkgutil.walk_packages(package.__path__, "cumulant."):
        importlib.import_module(module.name)
    for compiled in [*_compilers[share::shares], *reversed(_compilers)]:
        compiled()


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=256, thread_name_prefix="cumulant")


if hasattr(os, "register_at_fork"):
    # A child has none of its parent's threads, so it must not count on the pool's, or on one that was compiling.
    os.register_at_fork(before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release)
    os.register_at_fork(after_in_child=_pool.cache_clear)


def in_parallel(work: Callable[[int], T], count: int) -> list[T]:
    """`work(0)`, ..., `work(count - 1)`, each on its own thread. Kernels release the GIL."""
    others = [_pool().submit(work, index) for index in range(1, count)]
    try:
        first = work(0)
    finally:
        rest = [future.result() for future in others]
    return [first, *rest]
