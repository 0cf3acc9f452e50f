"""Models with typed factors, from arrays: a matrix says which variables each factor has."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant import limits
from cumulant.errors import InvalidModel, TooLarge
from cumulant.model import declarations, fields
from cumulant.model.builders import packed_factor_graph
from cumulant.model.model import Model
from cumulant.model.names import Names
from cumulant.model.typed import ALL_DIFFERENT, NOISY_OR, PARITY, TypedFactors
from cumulant.model.typed_graph import with_typed
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, Floats, Longs

_PROBABILITY = "must be a probability, from 0 to 1"


class Rules(NamedTuple):
    """Typed factors that the caller has checked."""

    types: NDArray
    scope_start: Longs
    scopes: NDArray
    number_start: Longs
    numbers: Floats


def build(names: Names, weighted: NDArray, weights: FloatRows, rules: Rules) -> Model:
    """A factor graph with a table of potentials for each `weighted` variable, and then the rules."""
    declarations.check_sizes(names.counts, len(weighted) + len(rules.types), len(rules.scopes))
    if np.diff(rules.scope_start).max(initial=0) > limits.MAX_TYPED_ARITY:
        raise TooLarge(f"factors: a typed factor may have at most {limits.MAX_TYPED_ARITY:,} variables.")
    scopes = weighted.astype(np.int32)
    model = packed_factor_graph(names, np.arange(len(scopes) + 1), scopes, weights.ravel() + 0.0, "potential")
    positions = len(scopes) + np.arange(len(rules.types), dtype=np.int32)
    arrays = rules.scope_start, rules.scopes.astype(np.int32), rules.number_start, rules.numbers
    typed = TypedFactors(names.counts, rules.types.astype(np.int32), positions, *arrays, "potential")
    return replace(model, graph=with_typed(model.graph, typed))


def noisy_or_network(
    *, priors: Any, strengths: Any, leaks: Any = 0.0, causes: Any = None, effects: Any = None
) -> Model:
    """Independent causes, and effects that are each a noisy-OR of those with a strength above 0 in its row.

    `causes` and `effects` are their names: by default "C0", ... and "E0", .... The matrix may be SciPy's sparse.
    """
    chances = _probabilities(priors, "priors", None, "cause")
    count, rows, columns, values = _entries(strengths, "strengths", len(chances), "cause")
    leaks = _probabilities([leaks] * count if np.isscalar(leaks) else leaks, "leaks", count, "row of strengths")
    labels = [*_labels(causes, "causes", "C", len(chances)), *_labels(effects, "effects", "E", count)]
    declarations.check_distinct(labels, "variables")
    start, scopes = _with_children(rows, columns, len(chances) + np.arange(count))
    numbers = np.insert(values, start[:-1] - np.arange(count), leaks)
    rules = Rules(np.full(count, NOISY_OR), start, scopes, start, numbers)
    model = build(_bits(labels), np.arange(len(chances)), np.stack([1 - chances, chances], axis=1), rules)
    return replace(model, kind="bayesian_network")


def detector_error_model(*, priors: Any, detectors: Any, observables: Any = None) -> Model:
    """Independent errors "E0", ..., and "D0", ... and "L0", ..., each the parity of the errors with a 1 in its row."""
    chances = _probabilities(priors, "priors", None, "error")
    given = {"detectors": detectors, "observables": np.empty((0, len(chances))) if observables is None else observables}
    (checks, *first), (logicals, *second) = found = [
        _entries(m, path, len(chances), "error") for path, m in given.items()
    ]
    for path, (_, rows, columns, values) in zip(given, found, strict=True):
        for k in np.flatnonzero(values != 1)[:1]:
            raise InvalidModel(f"{path}[{rows[k]}][{columns[k]}]: must be 0 or 1, not {values[k]}.")
    return error_model(
        chances, np.append(first[0], checks + second[0]), np.append(first[1], second[1]), checks, logicals
    )


def error_model(chances: Floats, rows: NDArray, errors: NDArray, detectors: int, observables: int) -> Model:
    """`errors[k]` flips `rows[k]`, among the detectors and then the observables."""
    count, order = detectors + observables, np.lexsort((errors, rows))
    counts = {"D": detectors, "L": observables, "E": len(chances)}
    names = _bits([f"{letter}{k}" for letter, size in counts.items() for k in range(size)])
    start, scopes = _with_children(rows[order], count + errors[order], np.arange(count))
    rules = Rules(np.full(count, PARITY), start, scopes, np.arange(count + 1), np.zeros(count))
    return build(names, count + np.arange(len(chances)), np.stack([1 - chances, chances], axis=1), rules)


def matchings(*, weights: Any) -> Model:
    """Each row takes a column of its own, at the weight in that cell. For a square matrix, Z is the permanent."""
    matrix = fields.numbers(_dense(weights), "weights")
    if matrix.ndim != 2 or not matrix.size:
        raise InvalidModel("weights: must be a matrix, with a row for each variable and a column for each state.")
    fields.refuse((matrix < 0) | (matrix == np.inf), matrix, "weights", "must be finite and at least 0")
    rows = np.arange(len(matrix))
    rules = Rules(np.array([ALL_DIFFERENT]), np.array([0, len(rows)]), rows, np.zeros(2, np.int64), np.empty(0))
    return build(Names(np.full(len(rows), matrix.shape[1], np.int32)), rows, matrix, rules)


def _bits(labels: list[str]) -> Names:
    return Names(np.full(len(labels), 2, np.int32), labels)


def _with_children(rows: NDArray, parents: NDArray, children: NDArray) -> tuple[Longs, NDArray]:
    """Scopes of each row's parents and then its child. The rows rise."""
    lengths = np.bincount(rows, minlength=len(children))
    return ragged.starts(lengths + 1), np.insert(parents, np.cumsum(lengths), children)


def _labels(given: Any, path: str, letter: str, count: int) -> list[str]:
    if given is None:
        return [f"{letter}{k}" for k in range(count)]
    if len(given := fields.sequence(np.asarray(given) if hasattr(given, "__array__") else given, path)) != count:
        raise InvalidModel(f"{path}: must have {count} names, not {len(given)}.")
    return [declarations.name(label, f"{path}[{k}]") for k, label in enumerate(given)]


def _probabilities(value: Any, path: str, count: int | None, per: str) -> Floats:
    array = fields.vector(value, path, count, per)
    fields.refuse((array < 0) | (array > 1), array, path, _PROBABILITY)
    return array


def _dense(matrix: Any) -> Any:
    matrix = matrix.toarray() if hasattr(matrix, "toarray") else matrix
    return matrix.astype(np.uint8) if isinstance(matrix, np.ndarray) and matrix.dtype == np.bool_ else matrix


def _entries(matrix: Any, path: str, width: int, per: str) -> tuple[int, NDArray, NDArray, Floats]:
    """The number of rows, and the row, column and value of each entry that is not 0, by rows. They lie from 0 to 1."""
    matrix = matrix.tocsr(copy=True) if hasattr(matrix, "tocsr") else fields.numbers(_dense(matrix), path)
    if matrix.ndim != 2 or matrix.shape[1] != width:
        raise InvalidModel(f"{path}: must be a matrix with a column for each {per}, {width} in all.")
    rows: NDArray
    if isinstance(matrix, np.ndarray):
        rows, columns = np.nonzero(matrix)
        values = matrix[rows, columns]
    else:
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        rows, columns, values = ragged.row_of(matrix.indptr), matrix.indices, matrix.data.astype(np.float64)
    for k in np.flatnonzero(~((values >= 0) & (values <= 1)))[:1]:
        raise InvalidModel(f"{path}[{rows[k]}][{columns[k]}]: must lie from 0 to 1, not {values[k]}.")
    return matrix.shape[0], rows, columns, values
