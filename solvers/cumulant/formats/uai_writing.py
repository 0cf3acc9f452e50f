"""Models and results in the UAI competition's layouts."""

import math
from collections.abc import Sequence

import numpy as np
import orjson
from numpy.typing import NDArray

from cumulant.errors import InvalidRequest, TooLarge
from cumulant.limits import MAX_ANSWER_NUMBERS
from cumulant.model.model import Model
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Longs

_MAX_LOG = 708.0  # exp of anything further from 0 overflows or loses digits


def write(model: Model) -> bytes:
    """A MARKOV file with the same weights. It has no names, and single-variable terms come first."""
    model = model.expanded("format: uai needs", "Use json.")
    graph = model.graph
    if (count := graph.entry_start[-1] + len(graph.unary)) > MAX_ANSWER_NUMBERS:
        raise TooLarge(f"format: as uai the model has {count:,} numbers, over {MAX_ANSWER_NUMBERS:,}. Use json.")
    if model.table_potentials is not None and (graph.weights == 1).all():
        entries = model.table_potentials[ragged.positions(graph.table_start, graph.table_of)]
    else:
        entries = _potentials(graph.entries())
    scopes, tables = _rows(graph.scopes, graph.scope_start), _rows(entries, graph.entry_start)
    factor_count = graph.factor_count
    if model.kind in ("ising", "pairwise"):
        variables = np.arange(graph.variable_count + 1)
        unary = _potentials(graph.unary) if model.unary_potentials is None else model.unary_potentials
        scopes, tables = _rows(variables[:-1], variables) + scopes, _rows(unary, graph.state_start) + tables
        factor_count += graph.variable_count
    return b"MARKOV\n%d\n%b\n%d\n%b\n%b" % (graph.variable_count, _words(graph.states), factor_count, scopes, tables)


def pr_result(log_z: float) -> bytes:
    """The layout has one number, in base 10."""
    return f"PR\n{log_z / math.log(10)!r}\n".encode()


def mar_result(beliefs: Sequence[Floats] | NDArray) -> bytes:
    start = ragged.starts([len(row) for row in beliefs])
    rows = _rows(np.concatenate([np.empty(0), *beliefs]), start)
    return b"MAR\n%b\n" % (b"%d %b" % (len(beliefs), rows.replace(b"\n", b" "))).rstrip()


def map_result(states: Sequence[int], variables: Sequence[int] | None = None) -> bytes:
    """With `variables`, the marginal MAP layout, which pairs each of them with its state."""
    if variables is None:
        return b"MPE\n%b\n" % _words(np.array([len(states), *states]))
    return b"MMAP\n%b\n" % _words(np.array([len(states), *np.column_stack([variables, states]).ravel()], int))


def _potentials(logs: Floats) -> Floats:
    extreme = logs[(np.abs(logs) > _MAX_LOG) & (logs > -np.inf)]
    if len(extreme):
        raise InvalidRequest(f"format: uai holds potentials, and exp({extreme[0]:g}) does not fit a double. Use json.")
    return np.exp(logs)


def _words(numbers: NDArray) -> bytes:
    """The shortest decimals that read back to the same numbers, with whole ones written as integers."""
    text = orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)
    return text[1:].replace(b"]", b",").replace(b".0,", b",").replace(b",", b" ")[:-1]


def _rows(values: NDArray, start: Longs) -> bytes:
    """A line for each row: its length and then its numbers."""
    if len(start) == 1:
        return b""
    text = np.frombuffer(bytearray(_words(np.insert(values, start[:-1], np.diff(start))) + b" "), np.uint8)
    text[np.flatnonzero(text == ord(" "))[start[1:] + np.arange(len(start) - 1)]] = ord("\n")
    return text.tobytes()
