"""DIMACS CNF, with the model counting competition's weights and CryptoMiniSat's XOR lines. Z is the weighted count."""

import codecs
import re
from dataclasses import replace
from fractions import Fraction
from typing import NoReturn

import numpy as np

from cumulant.errors import InvalidModel, TooLarge
from cumulant.formats.text import NumberFile, check_is_text, first_true, line_at, shown_bytes
from cumulant.model import typed_arrays
from cumulant.model.model import Model
from cumulant.model.names import Names
from cumulant.model.typed import CLAUSE, PARITY
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, Floats, Longs

_WORDS = re.compile(rb"(?:^|(?<=\r))[ \t]*+([A-Za-wyz][^\r\n]*+|x|%(?s:.*))", re.MULTILINE)  # % ends SATLIB's files
_NUMBER = re.compile(rb"[+-]?(?:\d{1,400}/\d{1,400}|(?:\d{1,400}\.?\d{0,400}|\.\d{1,400})(?:[eE][+-]?\d{1,3})?)")
_XOR = 2.0**-40  # stands for x among the literals, and is no weight that a file would put before a clause
_MOST_UNUSED = 2_000_000  # variables that a file may declare beyond its own length


class _Lines:
    """The lines that begin with a letter."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.header: tuple[int, int] | None = None
        self.weights: dict[int, tuple[float, int]] = {}  # by literal, with the line's offset
        self.shown: set[bytes] = set()
        self.projection: int | None = None  # the offset of a line that asks for one
        self.warnings: list[str] = []

    def fail(self, offset: int, cause: str) -> NoReturn:
        raise InvalidModel(f"line {line_at(self._data, offset)}: {cause}")

    def read(self, match: re.Match[bytes]) -> bytes:
        words, offset = match[1].split(), match.start(1)
        if words[0] == b"x":
            return b"%r " % _XOR
        if words[:3] == [b"c", b"p", b"weight"]:
            self._weight(words[3:], offset)
        elif words[:3] == [b"c", b"p", b"show"] or words[:2] == [b"c", b"ind"] or words[0] == b"vp":
            self.shown.update(filter(bytes.isdigit, words))
            self.projection = offset if self.projection is None else self.projection
        elif words[:4] == [b"c", b"MUST", b"MULTIPLY", b"BY"]:
            self.warnings.append(
                f"The file says to multiply its count by {shown_bytes(b' '.join(words[4:]))}. Z is not."
            )
        elif words[0] == b"p":
            is_cnf = len(words) == 4 and words[1] == b"cnf" and all(w.isdigit() and len(w) < 16 for w in words[2:])
            if self.header or not is_cnf:
                self.fail(offset, f"expected one `p cnf VARIABLES CLAUSES`, but found {shown_bytes(match[1])}.")
            self.header = int(words[2]), int(words[3])
        elif words[0] == b"w":
            self.fail(offset, "`w` lines are not supported. Write each weight as `c p weight LITERAL WEIGHT 0`.")
        elif words[0][:1] not in b"c%":
            self.fail(offset, f"expected a clause, a comment or an x line, but found {shown_bytes(words[0])}.")
        return b""

    def _weight(self, words: list[bytes], offset: int) -> None:
        is_plain = words[2:] in ([], [b"0"]) and len(words) > 1 and re.fullmatch(rb"-?[1-9]\d{0,9}", words[0])
        if not is_plain or not _NUMBER.fullmatch(words[1]) or re.search(rb"/0+$", words[1]):
            self.fail(offset, "expected `c p weight LITERAL WEIGHT 0`, with a weight such as 0.3 or 3/10.")
        literal, weight = int(words[0]), Fraction(words[1].decode())
        if weight and not 1e-300 < weight < 1e300:
            self.fail(offset, f"a weight must be 0, or from 1e-300 to 1e300, not {shown_bytes(words[1])}.")
        if self.weights.setdefault(literal, (float(weight), offset))[0] != float(weight):
            self.fail(offset, f"the literal {literal} already has another weight.")

    def weighted(self, count: int) -> tuple[Longs, FloatRows]:
        """The variables that have weights, and those of their states."""
        for literal, (weight, offset) in list(self.weights.items()):
            if abs(literal) > count:
                self.fail(offset, f"the literal {literal} is past the {count:,} variables of the `p cnf` line.")
            if -literal not in self.weights:
                if weight > 1:
                    self.fail(offset, f"the literal {-literal} needs a weight too, since 1 - {weight:g} is negative.")
                self.weights[-literal] = 1 - weight, offset
                self.warnings += ["A literal with no weight gets 1 less the weight of its opposite."]
        variables = sorted(literal for literal in self.weights if literal > 0)
        rows = [(self.weights[-v][0], self.weights[v][0]) for v in variables]
        return np.array(variables, np.int64) - 1, np.array(rows).reshape(-1, 2)


def read(data: bytes) -> Model:
    check_is_text(data)
    lines = _Lines(data := data.removeprefix(codecs.BOM_UTF8))
    file = NumberFile(_WORDS.sub(lines.read, data))
    if lines.header is None:
        lines.fail(0, "the file has no `p cnf VARIABLES CLAUSES` line. Check its format.")
    count, declared = lines.header
    if count > len(data) + _MOST_UNUSED:
        raise TooLarge(f"line 1: the file declares {count:,} variables, and uses under {len(data):,}.")
    labels = list(map(str, range(1, count + 1)))
    if lines.projection is not None and not lines.shown.issuperset(map(str.encode, labels)):
        lines.fail(lines.projection, "projected counts are not supported. Remove the line to count over all variables.")
    is_xor, clause_of, literals = _clauses(file, count)
    if len(is_xor) < declared:
        file.fail(len(file.numbers), f"the file ends after {len(is_xor):,} of its {declared:,} clauses.")
    if len(is_xor) == declared + 1 and not is_xor[-1] and declared not in clause_of[-1:]:
        file.fail(len(file.numbers) - 1, f"this 0 is an empty clause beyond the {declared:,} declared. Remove it.")
    if declared not in (len(is_xor), (~is_xor).sum()):
        lines.warnings.append(f"The file declares {declared:,} clauses and has {len(is_xor):,}, which are all used.")
    model = typed_arrays.build(
        Names(np.full(count, 2, np.int32), labels), *lines.weighted(count), _factors(is_xor, clause_of, literals, count)
    )
    return replace(model, warnings=tuple(dict.fromkeys(lines.warnings)))


def _clauses(file: NumberFile, count: int) -> tuple[np.ndarray, Longs, Floats]:
    """Which are XORs, and each literal with its clause. The last clause may lack its 0."""
    numbers = file.numbers
    is_first = np.append(True, numbers == 0)[:-1]
    is_mark = is_first & (numbers == _XOR)
    if (place := first_true(~is_mark & ((np.abs(numbers) > count) | (numbers != np.floor(numbers))))) is not None:
        if numbers[place] == _XOR:
            file.fail(place, "the clause before this line does not end in 0.")
        file.fail(place, f"a literal must be a whole number from -{count} to {count}, not {numbers[place]:.15g}.")
    is_literal = ~is_mark & (numbers != 0)
    return is_mark[is_first], np.cumsum(is_first)[is_literal] - 1, numbers[is_literal]


def _factors(is_xor: np.ndarray, clause_of: Longs, literals: Floats, count: int) -> typed_arrays.Rules:
    """A repeated literal counts once in a clause and cancels in an XOR. A clause with x and -x is dropped."""
    keys = clause_of * (count + 1) + np.abs(literals).astype(np.int64) - 1
    keys, member, repeats = np.unique(keys, return_inverse=True, return_counts=True)
    (owner, variables), positive = np.divmod(keys, count + 1), np.bincount(member, literals > 0, len(keys))
    is_kept = is_xor | (np.bincount(owner, (positive > 0) & (positive < repeats), len(is_xor)) == 0)
    chosen = is_kept[owner] & ~(is_xor[owner] & (repeats % 2 == 0))
    arity, xors = np.bincount(owner[chosen], minlength=len(is_xor))[is_kept], is_xor[is_kept]
    number_start = ragged.starts(np.where(xors, 1, arity))
    numbers = np.empty(number_start[-1])
    numbers[ragged.positions(number_start, np.flatnonzero(~xors))] = positive[chosen & ~is_xor[owner]] > 0
    numbers[number_start[:-1][xors]] = (1 + np.bincount(clause_of, literals < 0, len(is_xor))[is_xor]) % 2
    types = np.where(xors, PARITY, CLAUSE)
    return typed_arrays.Rules(types, ragged.starts(arity), variables[chosen], number_start, numbers)
