"""An answer as JSON text."""

import io
import math
from typing import Any

import numpy as np
import orjson

from cumulant.operations.outputs.belief_table import GAP, fill

_NUMBERS_AT_ONCE = 20_000  # their text stays in the processor's cache


def as_json(answer: dict[str, Any]) -> bytes:
    """`answer` is from `as_dict`. Given a whole stack of small tables, orjson takes 300 bytes for each."""
    if not any(map(_is_stack, answer.values())):
        return orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY)
    text = io.BytesIO()
    for name, value in answer.items():
        text.write(b"%b%b:" % (b"," if text.tell() else b"{", orjson.dumps(name)))
        if _is_stack(value):
            _write_stack(text, value)
        else:
            text.write(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY))
    text.write(b"}")
    return text.getvalue()


def _is_stack(value: Any) -> bool:
    is_large = isinstance(value, np.ndarray) and value.ndim > 1 and value.size > _NUMBERS_AT_ONCE
    return is_large and math.isfinite(value.sum())


def _write_stack(text: io.BytesIO, tables: np.ndarray) -> None:
    template = b"," + orjson.dumps(np.zeros(tables.shape[1:], np.int8).tolist()).replace(b"0", GAP)
    step = max(_NUMBERS_AT_ONCE // tables[0].size, 1)
    for first in range(0, len(tables), step):
        some = tables[first : first + step]
        written = fill(template, some, len(some))
        text.write(written if first else b"[" + written[1:])
    text.write(b"]")
