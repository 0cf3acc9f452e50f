"""Compiled loops that find the structure of a text, and turn its decimals into correctly rounded doubles.

A number of at most 15 digits and a small exponent takes one exact operation (Clinger 1990). Any other is multiplied
out in twice the precision (Dekker 1971), and is kept if its error cannot change the rounding. The rest go to Python.
"""

import math

import numpy as np

from cumulant.numerics.kernels import Bytes, FloatRows, Floats, LongRows, Longs, Out, inner, kernel

_MAX_EXPONENT = 280  # beyond it, a product's low half could underflow
_EXACT_EXPONENT = 22  # the largest power of ten that a double holds exactly
_SPLITTER = 2.0**27 + 1  # Veltkamp's: it cuts a double into halves whose products are exact
_RELATIVE_ERROR = 2.0**-80  # well above that of the double-length product. A larger one sends more numbers to Python.
_SPACE, _NEWLINE, _RETURN, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _LOWER_E = b" \n\r#+-.09e"
_QUOTE, _BACKSLASH, _COMMA, _OPEN, _CLOSE, _I, _N, _F = b'"\\,[]inf'
_LOWER_CASE = 32  # also turns brackets into braces


def _power_of_ten(exponent: int) -> tuple[float, float]:
    numerator, denominator = 10 ** max(exponent, 0), 10 ** max(-exponent, 0)
    high = numerator / denominator
    top, bottom = high.as_integer_ratio()
    return high, (numerator * bottom - top * denominator) / (denominator * bottom)


# Each power of ten as the sum of two doubles.
POWERS = np.array([_power_of_ten(exponent) for exponent in range(-_MAX_EXPONENT, _MAX_EXPONENT + 1)])


@inner
def _scaled(digits: int, exponent: int, is_cut: bool, powers: FloatRows) -> float:
    """digits × 10^exponent, or NaN where its rounding is undecided. `is_cut` says that further digits followed."""
    if digits == 0:
        return 0.0
    if abs(exponent) > _MAX_EXPONENT:
        return math.nan
    high = float(digits)
    if digits < 2**53 and abs(exponent) <= _EXACT_EXPONENT:
        power = powers[_MAX_EXPONENT + abs(exponent), 0]
        return high / power if exponent < 0 else high * power
    low = float(digits - int(high))
    power, power_low = powers[_MAX_EXPONENT + exponent, 0], powers[_MAX_EXPONENT + exponent, 1]
    split, power_split = high * _SPLITTER, power * _SPLITTER
    top, power_top = split - (split - high), power_split - (power_split - power)
    bottom, power_bottom = high - top, power - power_top
    product = high * power
    rest = ((top * power_top - product) + top * power_bottom + bottom * power_top) + bottom * power_bottom
    rest += high * power_low + low * power
    error = product * _RELATIVE_ERROR
    least, most = product + (rest - error), product + (rest + error + (power if is_cut else 0.0))
    return least if least == most else math.nan


@inner
def _number(text: Bytes, at: int, powers: FloatRows, is_json: np.bool_) -> tuple[float, int]:
    """The number that starts at `at`, or NaN, and where it ends."""
    sign = -1.0 if text[np.uint64(at)] == _MINUS else 1.0
    if sign < 0 or (text[np.uint64(at)] == _PLUS and not is_json):
        at += 1
    first, point, digits, exponent, is_cut = at, -1, 0, 0, False
    while at < len(text):
        byte = text[np.uint64(at)]
        if _ZERO <= byte <= _NINE:
            if digits < 9 * 10**17:
                digits = digits * 10 + (byte - _ZERO)
            else:
                exponent += 1
                is_cut = True
        elif byte == _POINT and point < 0:
            point = at
        else:
            break
        at += 1
    if at - first == (point >= 0):
        return math.nan, at
    if is_json and (point == first or point == at - 1 or (text[first] == _ZERO and at != first + 1 != point)):
        return math.nan, at
    if point >= 0:
        exponent -= at - point - 1
    if at < len(text) and text[at] | _LOWER_CASE == _LOWER_E:
        at += 1
        is_negative = at < len(text) and text[at] == _MINUS
        if is_negative or (at < len(text) and text[at] == _PLUS):
            at += 1
        first, written = at, 0
        while at < len(text) and _ZERO <= text[at] <= _NINE:
            written = min(written * 10 + (text[at] - _ZERO), 10**15)
            at += 1
        if at == first:
            return math.nan, at
        exponent += -written if is_negative else written
    return sign * _scaled(digits, exponent, is_cut, powers), at


@kernel
def scan_words(
    text: Bytes, at: int, powers: FloatRows, values: Out[Floats], undecided: Out[Longs]
) -> tuple[int, int, int]:
    """Read words between blanks and `#` comments until the text ends or an output is full.

    A word that is not read becomes NaN, and `undecided` gets its offset. Returns the next word's offset and how much
    of each output is filled.
    """
    count = undecided_count = 0
    while at < len(text):
        byte = text[np.uint64(at)]
        if byte <= _SPACE and (byte == _SPACE or 9 <= byte <= 13):
            at += 1
        elif byte == _HASH:
            while at < len(text) and text[at] != _NEWLINE and text[at] != _RETURN:
                at += 1
        elif count == len(values) or undecided_count == len(undecided):
            break
        else:
            begin = at
            value, at = _number(text, at, powers, np.bool_(False))
            while at < len(text):
                byte = text[np.uint64(at)]
                if byte == _SPACE or 9 <= byte <= 13 or byte == _HASH:  # noqa: SIM109
                    break
                value = math.nan
                at += 1
            if math.isnan(value):
                undecided[undecided_count] = begin
                undecided_count += 1
            values[np.uint64(count)] = value
            count += 1
    return at, count, undecided_count


@kernel
def strip_lengths(numbers: Out[Floats], start: Out[Longs]) -> int:
    """Close up rows written as a length and then that many numbers, filling `start`. Returns how many are whole."""
    filled = 0
    for row in range(len(start) - 1):
        at = filled + row
        if at >= len(numbers) or not 0 <= numbers[at] < len(numbers) - at or numbers[at] != int(numbers[at]):
            return row
        length = int(numbers[at])
        for k in range(length):
            numbers[np.uint64(filled + k)] = numbers[np.uint64(at + 1 + k)]
        filled += length
        start[row + 1] = filled
    return len(start) - 1


@kernel
def walk_factors(numbers: Floats, max_arity: int, begins: Out[Longs]) -> int:
    """Find where each libDAI factor after `begins[0]` starts. Returns the factors that are whole."""
    for factor in range(len(begins) - 1):
        at = begins[factor]
        for most in (max_arity, len(numbers)):  # a scope and then the entries: a count, and twice as many numbers
            if at >= len(numbers) or not 0 <= numbers[at] <= most or numbers[at] != int(numbers[at]):
                return factor
            at += 1 + 2 * int(numbers[at])
        if at > len(numbers):
            return factor
        begins[factor + 1] = at
    return len(begins) - 1


@kernel
def split_container(text: Bytes, at: int, size: int, cuts: Out[LongRows]) -> int:
    """Cut the JSON array or object at `at` into runs of about `size` bytes, with each longer member on its own.

    A cut is the offset of a bracket or comma, and the members before it. Returns the cuts made, or 0 if it never ends.
    """
    cuts[0, 0] = separator = at
    cuts[0, 1] = members = depth = 0
    made = 1
    while at < len(text):
        byte = text[np.uint64(at)]
        if byte == _QUOTE:
            at += 1
            while at < len(text) and text[np.uint64(at)] != _QUOTE:
                at += 2 if text[np.uint64(at)] == _BACKSLASH else 1
        else:
            depth += (byte | _LOWER_CASE == _OPEN | _LOWER_CASE) - (byte | _LOWER_CASE == _CLOSE | _LOWER_CASE)
            if depth <= 1 and (depth == 0 or byte == _COMMA):
                if at - separator > size and separator != cuts[made - 1, 0]:
                    cuts[made, 0], cuts[made, 1] = separator, members
                    made += 1
                separator = at
                members += 1
                if depth == 0 or at - cuts[made - 1, 0] > size:
                    cuts[made, 0], cuts[made, 1] = at, members
                    made += 1
                if depth == 0:
                    return made
        at += 1
    return 0


@kernel
def scan_array(
    text: Bytes, powers: FloatRows, values: Out[Floats], undecided: Out[Longs], shape: Out[Longs], seen: Out[Longs]
) -> int:
    """Read a rectangular JSON array of numbers, "inf" and "-inf". `shape` starts as zeros and gets its lengths.

    Returns how many numbers are `undecided`, as `scan_words` leaves them, or -1 if the text is anything else.
    """
    at = count = undecided_count = depth = rank = 0
    wants_value = True
    while at < len(text):
        byte = text[np.uint64(at)]
        at += 1
        if byte <= _SPACE and (byte == _SPACE or byte == _NEWLINE or byte == _RETURN or byte == 9):  # noqa: SIM109
            continue
        if wants_value == (byte == _COMMA or byte == _CLOSE):  # noqa: SIM109
            return -1
        if byte == _COMMA:
            seen[depth - 1] += 1
            wants_value = True
        elif byte == _OPEN:
            if depth == len(shape):
                return -1
            seen[depth] = 1
            depth += 1
        elif byte == _CLOSE:
            depth -= 1
            if shape[depth] != 0 and shape[depth] != seen[depth]:
                return -1
            shape[depth] = seen[depth]
            if depth == 0:
                return undecided_count if at == len(text) else -1
        else:
            begin = at - 1
            if byte == _QUOTE:
                at += 4 + (at < len(text) and text[at] == _MINUS)
                if at > len(text) or (text[at - 4], text[at - 3], text[at - 2], text[at - 1]) != (_I, _N, _F, _QUOTE):
                    return -1
                value = math.inf if at - begin == 5 else -math.inf
            else:
                value, at = _number(text, begin, powers, np.bool_(True))
            if at == begin or (count and depth != rank):
                return -1
            if math.isnan(value):
                undecided[undecided_count] = begin
                undecided_count += 1
            values[np.uint64(count)] = value
            count, rank, wants_value = count + 1, depth, False
    return -1
