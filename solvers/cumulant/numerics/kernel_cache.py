"""Machine code on disk, in files named by a digest of all that it was compiled from.

Numba's own cache looks only at a kernel's file, though it freezes the constants and functions of any other.
"""

import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, serialize
from numba.misc.appdirs import user_cache_dir

_CHECKSUM_BYTES = 32
_HARMLESS_SETTINGS = {"NUMBA_CACHE_DIR", "NUMBA_NUM_THREADS"}  # any other may change the code


def folders() -> list[Path]:
    """Where compiled kernels are looked for. A new one goes in the first that can be written to."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen)]
    return [Path(__file__).parent / "__pycache__", Path(user_cache_dir("cumulant", appauthor=False))]


def is_writable() -> bool:
    for folder in folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return True
    return False


class KernelCache(caching.NullCache):
    """Stands in for a Numba dispatcher's cache. A file that is missing or damaged is compiled again."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._function, self._options = function, options

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        self._name = self._file_name(signature, context.codegen().magic_tuple())
        for folder in folders():
            with suppress(Exception):
                stored = (folder / self._name).read_bytes()
                checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
                if hashlib.sha256(payload).digest() == checksum:
                    return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:
            raise TypeError(f"{self._function.__name__} holds an address of this process. Pass large arrays to it.")
        payload = serialize.dumps(compiled._reduce())
        for folder in folders():
            draft = folder / f"{uuid.uuid4().hex}.tmp"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                draft.replace(folder / self._name)
                return
            except OSError:
                with suppress(OSError):
                    draft.unlink()

    def _file_name(self, signature: Any, processor: Any) -> str:
        settings = {k: v for k, v in os.environ.items() if k.startswith("NUMBA_") and k not in _HARMLESS_SETTINGS}
        tools = sys.version, numba.__version__, llvmlite.__version__, np.__version__, processor, settings
        facts = _facts((tools, str(signature), self._options, self._function), set())
        return f"{self._function.__name__}-{hashlib.sha256(repr(list(facts)).encode()).hexdigest()[:32]}.kernel"


def _is_ours(module: str | None) -> bool:
    return (module or "").partition(".")[0] == "cumulant"


def _facts(value: Any, seen: set[int]) -> Iterator[object]:
    """What the compiler can learn from `value` and from all that it names, but not where it stands in its file."""
    value = getattr(value, "_defn", value)  # an intrinsic's function
    if isinstance(value, FunctionType | type):
        yield value.__module__, value.__qualname__
        if _is_ours(value.__module__) and id(value) not in seen:
            seen.add(id(value))
            # A kernel's annotations name the classes of its tuples, and so their fields.
            yield from _facts([(name, hint) for name, hint in value.__annotations__.items()], seen)
            yield from _facts(_parts(value) if isinstance(value, FunctionType) else _class_constants(value), seen)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, value.co_varnames, value.co_exceptiontable
        yield from _facts(value.co_consts, seen)
    elif isinstance(value, tuple | list):
        yield type(value).__name__, getattr(value, "_fields", len(value))
        for item in value:
            yield from _facts(item, seen)
    elif isinstance(value, dict):
        yield from _facts(sorted(value.items()), seen)
    elif isinstance(value, set | frozenset):
        yield sorted(map(repr, value))
    elif isinstance(value, np.ndarray):
        yield value.dtype.str, value.shape, value.tobytes()
    else:
        yield value.__name__ if isinstance(value, ModuleType) else repr(value)


def _parts(function: FunctionType) -> list[Any]:
    names = list(_names(function.__code__))
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    named = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [value for value in named if isinstance(value, ModuleType) and _is_ours(value.__name__)]
    attributes = [vars(module)[name] for module in modules for name in names if name in vars(module)]
    return [function.__code__, function.__defaults__, vars(function), closure, named, attributes]


def _class_constants(kind: type) -> list[Any]:
    return [getattr(kind, "_field_defaults", None), list(getattr(kind, "__members__", {}).items())]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
