"""The UAI competition's model and evidence files."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from cumulant import limits
from cumulant.errors import InvalidModel, InvalidRequest
from cumulant.formats.scanning import strip_lengths
from cumulant.formats.table_orders import child_slowest, parents_reversed, rows_favour
from cumulant.formats.text import NumberFile, check_is_text, first_not_whole, first_true, line_at, shown_bytes
from cumulant.model import networks
from cumulant.model.builders import check_scopes, packed_factor_graph
from cumulant.model.graph import table_sizes
from cumulant.model.model import Model
from cumulant.model.names import Names
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Ints, Longs

_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s++|#[^\r\n]*+)*+([^\s#]*)")
_COMMENTED_LINE = re.compile(rb"(?<![^\r\n])([ \t]*+(?:\d{1,9}+[ \t]*+)++)#")
_PYAGRUM_GAP = re.compile(rb"\d   \Z")
_PYAGRUM_MARKOV = re.compile(rb"#[ \t]++nbr[ \t]++Nodes")
_PYAGRUM_AXES = re.compile(rb"#[ \t]*+\{(\d{1,9}(?:,[ \t]*+\d{1,9})*+)\}")
_REORDERED = "The tables were read in {}'s order, as {}. The `format` uai-standard reads them in the standard one."


def read(data: bytes, order: str | None = None) -> Model:
    """`order` is "standard", "pyagrum" or "pgmpy". Without one, the file is searched for signs of its writer."""
    is_bayesian, names, scope_start, scopes, values = _parse(data)
    notes: tuple[str, ...] = ()
    if order == "pyagrum" or (order is None and _is_from_pyagrum(data, is_bayesian, scope_start)):
        scopes = parents_reversed(scope_start, scopes) if is_bayesian else _commented_scopes(data, scope_start, scopes)
        order, notes = "pyagrum", () if order else (_REORDERED.format("pyAgrum", "it has its comments"),)
    del data  # often larger than the model
    model = packed_factor_graph(names, scope_start, scopes, values, "potential")
    if not is_bayesian:  # pgmpy writes these in the standard order
        return replace(model, warnings=notes)
    if order == "pgmpy" or (order is None and networks.wrong_row(model)):
        other = child_slowest(replace(model, graph=replace(model.graph, scopes=parents_reversed(scope_start, scopes))))
        if order or rows_favour(other, model):
            model = other
            notes = () if order else (_REORDERED.format("pgmpy", "only then do its rows sum to 1"),)
    return networks.if_qualified(replace(model, warnings=notes))


def _is_from_pyagrum(data: bytes, is_bayesian: bool, scope_start: Longs) -> bool:
    """False too where its order is the standard one."""
    if b"#" not in data or np.diff(scope_start).max(initial=0) < 2 + is_bayesian:
        return False
    if not is_bayesian:
        return bool(_PYAGRUM_MARKOV.search(data))
    count = len(scope_start) - 1
    lines = list(_COMMENTED_LINE.finditer(data))
    scopes = [line for line in lines if (words := line[1].split()) and int(words[0]) == len(words) - 1]
    if len(scopes) < count:
        return False
    if len(lines) == count and all(_PYAGRUM_GAP.search(line[1]) for line in lines):
        return True
    raise InvalidModel(
        f"line {line_at(data, scopes[0].start())}: a comment follows each scope, as in pyAgrum's files, whose tables "
        "have the first parent fastest. Give `format` as uai-pyagrum, or as uai-standard for the last variable fastest."
    )


def _commented_scopes(data: bytes, scope_start: Longs, scopes: Ints) -> Ints:
    """pyAgrum lists a Markov scope in any order, and the table's own in a comment: `12 # {2, 0, 1}`."""
    comments = list(_PYAGRUM_AXES.finditer(data))
    if len(comments) != len(scope_start) - 1:
        raise InvalidModel("line 1: a MARKOV file from pyAgrum needs its comments, which give each table's order.")
    ordered: list[int] = []
    for comment, (begin, end) in zip(comments, pairwise(scope_start), strict=True):
        ordered += reversed(axes := list(map(int, comment[1].split(b","))))
        if sorted(axes) != sorted(scopes[begin:end]):
            raise InvalidModel(f"line {line_at(data, comment.start())}: the comment does not list the table's scope.")
    return np.array(ordered, np.int32)


def _parse(data: bytes) -> tuple[bool, Names, Longs, Ints, Floats]:
    check_is_text(data)
    header = next(_HEADER.finditer(data))
    if header[1].upper() not in (b"MARKOV", b"BAYES"):
        line = line_at(data, header.start(1))
        raise InvalidModel(f"line {line}: a UAI file starts with MARKOV or BAYES, not {shown_bytes(header[1])}.")
    file = NumberFile(data, header.end())
    count = file.integer(0, "the number of variables", 0, limits.MAX_VARIABLES)
    states = file.integers(1, count, "a variable's number of states", 1, limits.MAX_STATES).astype(np.int32)
    factor_count = file.integer(count + 1, "the number of factors", 0, limits.MAX_FACTORS)
    scope_start, scopes = _scopes(file, count + 2, factor_count, count)
    first = count + 2 + factor_count + len(scopes)
    entries = _tables(file, first, states, scope_start, scopes)

    def place(factor: int) -> str:
        return f"line {file.line(count + 2 + scope_start[factor] + factor)}: factor {factor}"

    check_scopes(Names(states), scope_start, scopes, place)
    values = file.numbers  # moved to the front, so that the rest can be freed with no second array
    values[:entries] = values[first : first + entries]
    values.resize(entries, refcheck=False)
    return header[1].upper() == b"BAYES", Names(states), scope_start, scopes, values


def _rows(file: NumberFile, place: int, count: int) -> tuple[Longs, Floats]:
    """Up to `count` rows that each start with their length: fewer if the file goes wrong."""
    numbers = file.numbers[place:]
    start = np.zeros(min(count, len(numbers)) + 1, np.int64)
    start = start[: strip_lengths(numbers, start) + 1]
    return start, numbers[: start[-1]]


def _row_at(start: Longs, position: int) -> int:
    return int(np.searchsorted(start, position, side="right")) - 1


def _scopes(file: NumberFile, place: int, count: int, variable_count: int) -> tuple[Longs, Ints]:
    start, scopes = _rows(file, place, count)
    if (wrong := first_not_whole(scopes, 0, variable_count - 1)) is not None:
        factor = _row_at(start, wrong)
        cause = f"factor {factor} names variable {scopes[wrong]:.15g}, but they run from 0 to {variable_count - 1}."
        file.fail(place + wrong + factor + 1, cause)
    if (read := len(start) - 1) < count:
        arity = file.integer(place + len(scopes) + read, f"the size of factor {read}'s scope")
        file.fail(place + len(scopes) + read, f"the file ends before the {arity} variables of factor {read}.")
    return start, scopes.astype(np.int32)


def _tables(file: NumberFile, place: int, states: Ints, scope_start: Longs, scopes: Ints) -> int:
    """Close up the tables' entries from `place` on, and count them."""
    count = len(scope_start) - 1
    start, values = _rows(file, place, count)
    factor = read = len(start) - 1
    for part in ragged.chunks(read):
        rows = slice(part.start, part.stop + 1)
        if (wrong := first_true(np.diff(start[rows]) != table_sizes(states, scope_start[rows], scopes))) is not None:
            factor = part.start + wrong
            break
    if factor < count:
        at, (size,) = place + start[factor] + factor, table_sizes(states, scope_start[factor : factor + 2], scopes)
        if at >= len(file.numbers):
            file.fail(at, f"the file ends before the table of factor {factor}.")
        declared = start[factor + 1] - start[factor] if factor < read else file.numbers[at]
        if declared == size:
            file.fail(at, f"the file ends inside the table of factor {factor}, which has {declared:.15g} entries.")
        cause = f"the scope of factor {factor} gives {size:.15g} entries, but its table declares {declared:.15g}."
        file.fail(at, cause + (" Check this table and the one before it." if factor else ""))
    if values.min(initial=0) < 0:
        wrong = int(np.argmax(values < 0))
        factor = _row_at(start, wrong)
        file.fail(place + wrong + factor + 1, f"factor {factor} has the negative entry {values[wrong]:.15g}.")
    if (end := place + len(values) + read) < len(file.numbers):
        file.fail(end, "numbers follow the last table. Check the number of factors.")
    return len(values)


def read_evidence(data: bytes, warn: Callable[[str], object] = lambda warning: None) -> dict[str, int]:
    """`{variable: state position}` from `count variable state ...`, with or without a number of cases in front."""
    file = NumberFile(data, error=InvalidRequest)
    numbers = file.integers(0, len(file.numbers), "each number of an evidence file").tolist()
    if not numbers or numbers[0] == 0:
        if any(numbers):
            warn("The evidence file starts with the count 0, so nothing is observed and its other numbers are ignored.")
        return {}
    first = 1 if len(numbers) % 2 == 0 else 0
    if (first and numbers[0] != 1) or len(numbers) != first + 1 + 2 * numbers[first]:
        file.fail(0, "expected one case: a count, and then that many pairs of a variable and its state.")
    evidence: dict[str, int] = {}
    for place in range(first + 1, len(numbers), 2):
        variable, state = numbers[place : place + 2]
        if evidence.setdefault(str(variable), state) != state:
            file.fail(place, f"variable {variable} is observed in two states.")
    return evidence


def named_evidence(evidence: dict[str, int], names: Names) -> dict[str, str]:
    """An evidence file counts variables and states by position, whatever their names."""
    positions = [(int(variable), state) for variable, state in evidence.items()]
    for variable, state in positions:
        if variable >= len(names.counts) or state >= names.counts[variable]:
            raise InvalidRequest(f"the model has no state {state} of a variable {variable}, counted from 0.")
    return {names.variable(variable): names.states_of(variable)[state] for variable, state in positions}
