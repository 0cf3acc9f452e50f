"""JSON text, of any size, as Python values.

A small text goes to orjson whole. In a large one, long arrays of numbers become NumPy arrays, and long
lists of objects are parsed a run at a time as they are read, so memory stays within a few times the text's size.
"""

import codecs
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from operator import itemgetter
from typing import Any, NoReturn

import numpy as np
import orjson
from numpy.typing import NDArray

from cumulant.errors import CumulantError, InvalidRequest
from cumulant.formats.scanning import POWERS, scan_array, split_container
from cumulant.formats.text import OTHER_ENCODING, check_is_text, line_at
from cumulant.limits import MAX_ARITY

RUN_BYTES = 1 << 16  # for each call of orjson: fewer calls, against more Python objects alive at once

# Where the large fields are. A list stands for a list of such objects.
_NUMBERS, _POSITIONS = "numbers", "positions"
_TABLES = [{"values": _NUMBERS}]
_MODEL = {
    **dict.fromkeys(("fields", "edges", "couplings", "unary", "pairwise", "weights", "theta"), _NUMBERS),
    "variables": [{}],
    "factors": _TABLES,
    "statistics": [{"terms": _TABLES}],
}
_LAYOUT = {**_MODEL, "model": _MODEL, "cases": [{}], "data": {"rows": _POSITIONS}}

_BLANKS = re.compile(rb"[ \t\r\n]*+")
_KEY = re.compile(rb'[ \t\r\n]*+("(?:[^"\\]++|\\.)*+")[ \t\r\n]*+:')
_NUMBER = re.compile(rb"[-+.eE0-9]*+")


def parse_json(data: bytes, error: type[CumulantError] = InvalidRequest) -> dict[str, Any]:
    """The object in `data`: a model, or a request with a `model`."""
    check_is_text(data, error)
    begin = len(codecs.BOM_UTF8) * data.startswith(codecs.BOM_UTF8)
    document = _Text(data, error).value(begin, len(data), _LAYOUT)
    if not isinstance(document, dict):
        raise error("The JSON must be an object, in braces.")
    return document


class _Text:
    def __init__(self, data: bytes, error: type[CumulantError]) -> None:
        self._data = data
        self._bytes = np.frombuffer(data, np.uint8)
        self._error = error

    def value(self, begin: int, end: int, layout: Any) -> Any:
        if end - begin <= RUN_BYTES or not layout:
            return self._parse(begin, end)
        begin = self._after_blanks(begin)
        brackets = b"{}" if isinstance(layout, dict) else b"[]"
        last = self._data.rfind(brackets[1], begin, end)
        if last < 0 or self._data[begin] != brackets[0] or self._after_blanks(last + 1) < end:
            return self._parse(begin, end)
        if layout in (_NUMBERS, _POSITIONS):
            array: NDArray | None = self._array(begin, last + 1)
            if layout == _POSITIONS and array is not None:
                array = _as_positions(array)
            return self._parse(begin, end) if array is None else array
        cuts = np.empty((2 * (end - begin) // RUN_BYTES + 3, 2), np.int64)
        made = split_container(self._bytes[:end], begin, RUN_BYTES, cuts)
        if not made or cuts[made - 1, 0] != last or self._after_blanks(begin + 1) == last:
            return self._parse(begin, end)
        if isinstance(layout, list):
            return Runs(self, cuts[:made].tolist(), layout[0])
        return dict(chain.from_iterable(self._members(*run, layout) for run in pairwise(cuts[:made].tolist())))

    def items(self, before: list[int], after: list[int], layout: Any) -> list[Any]:
        """The items between two cuts of an array."""
        if after[1] - before[1] == 1:
            return [self.value(before[0] + 1, after[0], layout)]
        return self._parse(before[0] + 1, after[0], b"[%b]")

    def _members(self, before: list[int], after: list[int], layout: dict[str, Any]) -> Any:
        if after[1] - before[1] > 1:
            return self._parse(before[0] + 1, after[0], b"{%b}").items()
        key = _KEY.match(self._data, before[0] + 1, after[0])
        if not key:
            self._fail(self._after_blanks(before[0] + 1), "expected a string and a colon")
        name = self._parse(*key.span(1))
        return [(name, self.value(key.end(), after[0], layout.get(name)))]

    def _array(self, begin: int, end: int) -> NDArray[np.float64] | None:
        most = (end - begin) // 2 + 1  # pages that stay unwritten take no memory
        values, undecided = np.empty(most), np.empty(most, np.int64)
        shape = np.zeros(MAX_ARITY, np.int64)
        count = scan_array(self._bytes[begin:end], POWERS, values, undecided, shape, shape.copy())
        if count < 0:
            return None
        values.resize(shape[shape > 0], refcheck=False)
        if count:
            words = (next(_NUMBER.finditer(self._data, begin + at)) for at in undecided[:count])
            values[np.isnan(values)] = np.fromiter((self._parse(*word.span()) for word in words), np.float64)
        return values

    def _after_blanks(self, at: int) -> int:
        return next(_BLANKS.finditer(self._data, at)).end()

    def _parse(self, begin: int, end: int, frame: bytes = b"") -> Any:
        piece = memoryview(self._data)[begin:end]
        try:
            return orjson.loads(frame % piece if frame else piece)
        except orjson.JSONDecodeError as fault:
            try:
                before = str(piece, "utf-8")[: max(fault.pos - bool(frame), 0)]
            except UnicodeDecodeError as undecodable:
                self._fail(begin + undecodable.start, f"it is not UTF-8. {OTHER_ENCODING[:-1]}")
            self._fail(begin + len(before.encode()), fault.msg)

    def _fail(self, offset: int, cause: str) -> NoReturn:
        if self._data.startswith((b"NaN", b"Infinity", b"-Infinity"), offset):
            cause = 'NaN is not allowed, and an infinity is written "inf" or "-inf"'
        column = offset - self._data.rfind(b"\n", 0, offset)
        raise self._error(f"line {line_at(self._data, offset)}, column {column}: the JSON cannot be read: {cause}.")


def _as_positions(values: NDArray[np.float64]) -> NDArray[np.int32] | None:
    with np.errstate(invalid="ignore"):
        positions = values.astype(np.int32)
    return positions if (positions == values).all() else None


class Runs(Sequence[Any]):
    """A long JSON array, parsed as it is read. `orjson.dumps(..., default=list)` writes it again."""

    def __init__(self, text: _Text, cuts: list[list[int]], layout: Any) -> None:
        self._text = text
        self._cuts = cuts
        self._layout = layout

    def __len__(self) -> int:
        return self._cuts[-1][1]

    def __iter__(self) -> Iterator[Any]:
        return self._items(self._cuts)

    def __getitem__(self, index: Any) -> Any:
        wanted = range(len(self))[index]
        if isinstance(wanted, int):
            return self[wanted : wanted + 1][0]
        if not wanted:
            return []
        first, last = sorted(bisect_right(self._cuts, end, key=itemgetter(1)) for end in (wanted[0], wanted[-1]))
        items = list(self._items(self._cuts[first - 1 : last + 1]))
        return items[wanted[0] - self._cuts[first - 1][1] :: wanted.step][: len(wanted)]

    def _items(self, cuts: list[list[int]]) -> Iterator[Any]:
        return chain.from_iterable(self._text.items(*run, self._layout) for run in pairwise(cuts))
