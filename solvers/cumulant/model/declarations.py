"""A document's lists of variables and of factors, checked and packed into arrays."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cumulant import limits
from cumulant.errors import InvalidModel, TooLarge
from cumulant.model import fields
from cumulant.model.names import Names
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Ints, Longs

_BATCH = 512  # factors checked at once: an odd one sends its whole batch down the slow path
_Packed = tuple[Ints, Ints, Floats]  # some factors' arities, scopes and tables


def check_sizes(states: NDArray, factors: int, entries: float) -> None:
    for size, limit, what in (
        (len(states), limits.MAX_VARIABLES, "variables"),
        (states.max(initial=0), limits.MAX_STATES, "states in one variable"),
        (states.sum(dtype=float), limits.MAX_TOTAL_STATES, "states in all"),
        (factors, limits.MAX_FACTORS, "factors"),
        (entries, limits.MAX_TABLE_ENTRIES, "table entries"),
    ):
        if size > limit:
            raise TooLarge(f"variables: the model has {size:,.0f} {what}, and the limit is {limit:,}.")


def name(value: Any, path: str) -> str:
    if not isinstance(value, str) or not value:
        raise InvalidModel(f"{path}: a name must be a string that is not empty, not {fields.shown(value)}.")
    return str(value)


def check_distinct(names: Sequence[str], path: str) -> None:
    if len(set(names)) == len(names):
        return
    first: dict[str, int] = {}
    for index, label in enumerate(names):
        if first.setdefault(label, index) != index:
            raise InvalidModel(f"{path}[{index}]: the name {fields.shown(label)} is already at {path}[{first[label]}].")


def variables(declared: Any) -> Names:
    labels, counts = [], []
    states: list[Sequence[str] | None] = []
    known: dict[tuple, Sequence[str]] = {}  # equal lists of states are checked and kept once
    for index, variable in enumerate(fields.sequence(declared, "variables")):
        if type(variable) is not dict or variable.keys() != {"name", "states"}:
            variable = {"name": str(index), **fields.record(variable, f"variables[{index}]", ["states"], ["name"])}
        label, given = variable["name"], variable["states"]
        labels.append(label if type(label) is str and label else name(label, f"variables[{index}].name"))
        if (type(given) is int or isinstance(given, np.integer)) and given >= 1:
            states.append(None)
            counts.append(min(int(given), 2**62))
        else:
            states.append(named := _states(given, known, index))
            counts.append(len(named))
    check_distinct(labels, "variables")
    check_sizes(np.array(counts), 0, 0)
    is_numbered = all(label == str(index) for index, label in enumerate(labels))
    return Names(np.array(counts, np.int32), None if is_numbered else labels, states if known else None)


def _states(given: Any, known: dict[tuple, Sequence[str]], index: int) -> Sequence[str]:
    if not fields.is_sequence(given) or not len(given):
        raise InvalidModel(f"variables[{index}].states: must be a count of at least 1, or a list of names.")
    try:
        return known[tuple(given)]
    except (KeyError, TypeError):
        named = [name(state, f"variables[{index}].states[{k}]") for k, state in enumerate(given)]
    check_distinct(named, f"variables[{index}].states")
    return known.setdefault(tuple(named), named)


def factors(names: Names, declared: Iterable[Any], path_of: Callable[[int], str]) -> tuple[Longs, Ints, Floats]:
    """Where each scope starts, the scopes, and the flat tables one after another."""
    columns = bytearray(), bytearray(), bytearray()  # they grow in place, where joining arrays would need a second copy
    remaining, first = iter(declared), 0
    while batch := list(islice(remaining, _BATCH)):
        if (packed := _all_at_once(names, batch)) is not None:
            each: list[_Packed] = [packed]
        else:
            each = [_one(names, factor, path_of(first + k)) for k, factor in enumerate(batch)]
        for arrays in each:
            for index, column in enumerate(columns):
                column.extend(arrays[index].tobytes())
        first += len(batch)
    return (
        ragged.starts(np.frombuffer(columns[0], np.int32)),
        np.frombuffer(columns[1], np.int32),
        np.frombuffer(columns[2]),
    )


def _one(names: Names, factor: Any, path: str) -> _Packed:
    scope = fields.sequence(fields.record(factor, path, ["scope", "values"])["scope"], f"{path}.scope")
    if len(scope) > limits.MAX_ARITY:
        raise TooLarge(
            f"{path}.scope: may have at most {limits.MAX_ARITY} variables as a table. Give the factor a `type`."
        )
    members = [names.resolve(label, f"{path}.scope[{k}]", InvalidModel) for k, label in enumerate(scope)]
    wanted = tuple(names.counts[members].tolist())
    items, shape = fields.flatten(factor["values"], f"{path}.values")
    if shape != wanted and shape != (math.prod(wanted),):
        raise InvalidModel(
            f"{path}.values: its scope needs a table of shape {list(wanted)}, nested or flat, not {list(shape)}."
        )
    return np.array([len(members)], np.int32), np.array(members, np.int32), np.asarray(items, np.float64)


def _all_at_once(names: Names, batch: list[Any]) -> _Packed | None:
    """The factors of each shape as one nest of lists. None if anything is wrong or unusual, which `_one` then finds."""
    if set(map(type, batch)) != {dict} or set(map(len, batch)) != {2}:
        return None
    try:
        scopes, tables = list(map(itemgetter("scope"), batch)), list(map(itemgetter("values"), batch))
        if not set(map(type, scopes)) <= {list, tuple}:
            return None
    except (KeyError, TypeError):
        return None
    if (members := names.find_all(list(chain.from_iterable(scopes)))) is None:
        return None
    arities = np.array(list(map(len, scopes)), np.int32)
    start, axes = ragged.starts(arities), names.counts[members]
    examples, shape_of = ragged.distinct_rows(axes, start)
    if len(examples) > len(batch) // 4 or arities.max() > limits.MAX_ARITY:
        return None
    groups, sizes = [], np.empty(len(batch), np.int64)
    for group, example in enumerate(examples):
        chosen, wanted = np.flatnonzero(shape_of == group), axes[start[example] : start[example + 1]].tolist()
        try:
            items, shape = fields.flatten(list(map(tables.__getitem__, chosen.tolist())), "")
        except InvalidModel:
            return None
        if list(shape[1:]) not in (wanted, [math.prod(wanted)]):
            return None
        sizes[chosen] = math.prod(wanted)
        groups.append((chosen, items))
    entry_start = ragged.starts(sizes)
    values = np.empty(entry_start[-1])
    for chosen, items in groups:
        values[ragged.positions(entry_start, chosen)] = items
    return arities, members, values
