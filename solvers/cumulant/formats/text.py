"""What the readers of text files share: decoding, numbers, and errors that name their line."""

import codecs
import math
import re
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from cumulant.errors import CumulantError, InvalidModel
from cumulant.formats.scanning import POWERS, scan_words
from cumulant.model.fields import shown
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Longs

MAX_IMPLIED_ENTRIES = 20_000_000  # table entries that a file stands for without listing them
_UNDECIDED_PER_SCAN = 4096  # numbers left to Python: fewer calls of the kernel, against a larger buffer in each

OTHER_ENCODING = "Save it as UTF-8, or give a model file's `encoding`, such as cp1252 or utf-16."

_WORD = re.compile(rb"[^\s#]+")
_DECIMAL = re.compile(rb"[+-]?(\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?")


def check_is_text(data: bytes, error: type[CumulantError] = InvalidModel) -> None:
    if b"\0" in data[:64]:
        raise error(f"line 1: this is not UTF-8 text. Check its format, and that it is not packed. {OTHER_ENCODING}")


def decode(data: bytes) -> str:
    check_is_text(data)
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidModel(f"line {line_at(data, error.start)}: this is not UTF-8. {OTHER_ENCODING}") from None
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def line_at(data: bytes, offset: int) -> int:
    return 1 + max(data.count(b"\n", 0, offset), data.count(b"\r", 0, offset))


def shown_bytes(word: bytes) -> str:
    return shown(word[:100].decode(errors="replace"))


def without_comments(text: str, pattern: re.Pattern[str]) -> str:
    """Blank what `pattern` matches, but for its first group, and keep the lines where they were."""
    return pattern.sub(lambda match: match[1] or " " + "\n" * match[0].count("\n"), text)


class BadNumber(Exception):
    def __init__(self, offset: int, cause: str) -> None:
        self.offset = offset
        self.cause = cause


def scan(data: bytes, offset: int = 0) -> Floats:
    """The finite numbers that `data` holds from `offset` on, between blanks and `#` comments."""
    text = np.frombuffer(data, np.uint8)
    values = np.empty((len(data) - offset) // 2 + 1)  # pages that stay unwritten take no memory
    undecided = np.empty(_UNDECIDED_PER_SCAN, np.int64)
    filled = 0
    while offset < len(data):
        offset, count, undecided_count = scan_words(text, offset, POWERS, values[filled:], undecided)
        if undecided_count:
            fresh = values[filled : filled + count]
            fresh[np.isnan(fresh)] = [_careful_number(data, at) for at in undecided[:undecided_count].tolist()]
        filled += count
    values.resize(filled, refcheck=False)
    return values


def _careful_number(data: bytes, offset: int) -> float:
    word = next(_WORD.finditer(data, offset))[0]
    decimal = _DECIMAL.fullmatch(word)
    if not decimal:
        raise BadNumber(offset, f"expected a number such as 0.25, but found {shown_bytes(word)}.")
    value = float(word)
    if math.isinf(value) or (value == 0 and decimal[1].strip(b"0.")):
        raise BadNumber(
            offset, f"{shown_bytes(word)} is outside the range of a double. Send the model on the log scale."
        )
    return value


class NumberFile:
    """A file of nothing but numbers and comments. Places in it are counted in numbers."""

    def __init__(self, data: bytes, offset: int = 0, error: type[CumulantError] = InvalidModel) -> None:
        check_is_text(data, error)
        self._data = data
        self._offset = offset or len(codecs.BOM_UTF8) * data.startswith(codecs.BOM_UTF8)
        self._error = error
        try:
            self.numbers = scan(data, self._offset)
        except BadNumber as bad:
            raise error(f"line {line_at(data, bad.offset)}: {bad.cause}") from None

    def line(self, place: int) -> int:
        """The line of the number at `place`, or of the last number."""
        skipped = max(0, min(place, len(self.numbers) - 1))
        outputs = np.empty(skipped), np.empty(skipped + 1, np.int64)
        offset, _, _ = scan_words(np.frombuffer(self._data, np.uint8), self._offset, POWERS, *outputs)
        return line_at(self._data, offset)

    def fail(self, place: int, cause: str, error: type[CumulantError] | None = None) -> NoReturn:
        raise (error or self._error)(f"line {self.line(place)}: {cause}")

    def integers_at(self, places: Longs | slice, what: str, least: int = 0, most: int = 2**53) -> Longs:
        values = self.numbers[places]
        if (wrong := first_not_whole(values, least, most)) is not None:
            allowed = f"from {least} to {most:,}" if values[wrong] > most else f"of at least {least}"
            place = places.start + wrong if isinstance(places, slice) else places[wrong]
            self.fail(place, f"{what} must be a whole number {allowed}, not {values[wrong]:.15g}.")
        return values.astype(np.int64)

    def integers(self, place: int, count: int, what: str, least: int = 0, most: int = 2**53) -> Longs:
        if place + count > len(self.numbers):
            self.fail(place + count, f"the file ends where {what} should follow.")
        return self.integers_at(slice(place, place + count), what, least, most)

    def integer(self, place: int, what: str, least: int = 0, most: int = 2**53) -> int:
        return int(self.integers(place, 1, what, least, most)[0])


def first_true(flags: NDArray[np.bool_]) -> int | None:
    return int(flags.argmax()) if flags.any() else None


def first_not_whole(values: Floats, least: float, most: float | Floats) -> int | None:
    for part in ragged.chunks(len(values)):
        some, limit = values[part], most[part] if isinstance(most, np.ndarray) else most
        if (wrong := first_true((some < least) | (some > limit) | (some != np.floor(some)))) is not None:
            return part.start + wrong
    return None
