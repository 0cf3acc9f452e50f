"""Typed factors from their JSON form, and back."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cumulant import limits
from cumulant.errors import InvalidModel, TooLarge
from cumulant.model import fields, scales
from cumulant.model.fields import shown
from cumulant.model.model import Scale
from cumulant.model.names import Names
from cumulant.model.typed import ALL_DIFFERENT, CLAUSE, COUNT, NOISY_MAX, NOISY_OR, PARITY, TYPES, TypedFactors
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Ints

_ROW_ROUNDING = 5e-4  # of each entry of a row of `noisy_max`, which may be written to three decimals
_PROBABILITY = "must be a probability, from 0 to 1"
# Each type's required fields, and its optional ones
_FIELDS = {
    "noisy_or": (["strengths"], ["leak"]),
    "noisy_max": (["effects"], ["leak"]),
    "parity": (["value"], []),
    "clause": (["states"], []),
    "count": (["values"], []),
    "all_different": ([], []),
    "sparse": (["default", "entries", "values"], []),
}


def has_type(factor: Any) -> bool:
    return (type(factor) is dict or isinstance(factor, Mapping)) and "type" in factor


def read(names: Names, factors: Sequence[tuple[int, Any]], scale: Scale) -> TypedFactors:
    """From (position among the posted factors, factor), in rising order."""
    types, scopes, numbers = [], [np.empty(0, np.int32)], [np.empty(0)]
    for position, factor in factors:
        path, name = f"factors[{position}]", factor["type"]
        if not isinstance(name, str) or name not in TYPES:
            raise InvalidModel(
                f"{path}.type: must be one of {', '.join(TYPES)}, or left out for a table, not {shown(name)}."
            )
        fields.record(factor, path, ["type", "scope", *_FIELDS[name][0]], _FIELDS[name][1])
        types.append(TYPES.index(name))
        scopes.append(scope := _scope(names, factor["scope"], f"{path}.scope", types[-1]))
        numbers.append(_READERS[name](factor, names.counts[scope], path, scale))
    scope_start, number_start = (ragged.starts(list(map(len, each[1:]))) for each in (scopes, numbers))
    positions = np.array([position for position, _ in factors], np.int32)
    arrays = positions, scope_start, np.concatenate(scopes), number_start, np.concatenate(numbers) + 0.0
    if len(arrays[2]) + len(arrays[4]) > limits.MAX_TABLE_ENTRIES:
        raise TooLarge(f"factors: the typed factors have more than {limits.MAX_TABLE_ENTRIES:,} numbers, the limit.")
    return TypedFactors(names.counts, np.array(types, np.int32), *arrays, scale)


def _scope(names: Names, given: Any, path: str, kind: int) -> Ints:
    if len(fields.sequence(given, path)) > limits.MAX_TYPED_ARITY:
        raise TooLarge(f"{path}: may have at most {limits.MAX_TYPED_ARITY:,} variables.")
    if (scope := names.find_all(given)) is None:
        scope = np.array([names.resolve(name, f"{path}[{k}]", InvalidModel) for k, name in enumerate(given)], np.int32)
    if len(set(scope.tolist())) < len(scope):
        repeated = int(np.bincount(scope).argmax())
        raise InvalidModel(f"{path}: the variable {shown(names.variable(repeated))} is in its scope twice.")
    if kind <= NOISY_MAX and not len(scope):
        raise InvalidModel(f"{path}: a {TYPES[kind]} needs its child, as the last variable.")
    if kind in (NOISY_OR, PARITY, COUNT) and (wrong := names.counts[scope] != 2).any():
        k, hint = int(wrong.argmax()), " Use noisy_max." * (kind == NOISY_OR)
        raise InvalidModel(
            f"{path}[{k}]: a {TYPES[kind]} is over variables with two states, and {shown(given[k])} has "
            f"{names.counts[scope[k]]}.{hint}"
        )
    return scope


def _number(value: Any, path: str) -> Floats:
    if (array := fields.numbers(value, path)).ndim:
        raise InvalidModel(f"{path}: must be one number, not a list.")
    return array


def _shaped(value: Any, path: str, shape: tuple[int, ...], rule: str) -> NDArray:
    array = fields.numbers(value, path)
    if array.shape != shape and (array.size or np.prod(shape) or not array.ndim or len(array) != shape[0]):
        raise InvalidModel(f"{path}: must have {rule}: shape {list(shape)}, not {list(array.shape)}.")
    return array.reshape(shape)


def _probabilities(array: NDArray, path: str) -> Floats:
    fields.refuse((array < 0) | (array > 1), array, path, _PROBABILITY)
    return array.ravel()


def _on_scale(array: NDArray, path: str, scale: Scale) -> Floats:
    scales.log_weights(array, scale, lambda at: fields.indexed(path, array.shape, at))
    return array.ravel()


def _states(array: NDArray, counts: Ints, path: str) -> Floats:
    wrong = (array < 0) | (array >= counts) | (array != np.floor(array))
    fields.refuse(wrong, np.clip(array, -1e300, 1e300), path, "must be the position of one of its variable's states")
    return array.ravel()


def _noisy_or(factor: Any, counts: Ints, path: str, scale: Scale) -> Floats:
    leak, strengths = 0.0 if factor.get("leak") is None else factor["leak"], factor["strengths"]
    plain = [leak, *strengths] if type(strengths) is list and len(strengths) == len(counts) - 1 else [None]
    if set(map(type, plain)) == {float} and (quick := np.array(plain)).min() >= 0 and quick.max() <= 1:
        return quick
    leak = _number(leak, f"{path}.leak")
    strengths = _shaped(strengths, f"{path}.strengths", (len(counts) - 1,), "one number for each parent")
    return np.append(_probabilities(leak, f"{path}.leak"), _probabilities(strengths, f"{path}.strengths"))


def _distributions(value: Any, path: str, shape: tuple[int, ...], rule: str) -> Floats:
    rows = _shaped(value, path, shape, rule)
    _probabilities(rows, path)
    sums = np.asarray(rows.sum(axis=-1))
    fields.refuse(np.abs(sums - 1) > min(_ROW_ROUNDING * shape[-1], 0.01) + 1e-12, sums, path, "must sum to 1")
    return rows.ravel()


def _noisy_max(factor: Any, counts: Ints, path: str, scale: Scale) -> Floats:
    *parents, width = counts.tolist()
    if len(effects := fields.sequence(factor["effects"], f"{path}.effects")) != len(parents):
        raise InvalidModel(f"{path}.effects: must have a list for each of the {len(parents)} parents.")
    leak = np.eye(1, width)[0] if factor.get("leak") is None else factor["leak"]
    rule = "a row for each of the parent's states, over the child's"
    rows = [_distributions(effects[k], f"{path}.effects[{k}]", (size, width), rule) for k, size in enumerate(parents)]
    return np.concatenate([_distributions(leak, f"{path}.leak", (width,), "a number for each child's state"), *rows])


def _parity(factor: Any, counts: Ints, path: str, scale: Scale) -> Floats:
    if (value := _number(factor["value"], f"{path}.value")) not in (0, 1):
        raise InvalidModel(f"{path}.value: must be 0 for even or 1 for odd, not {shown(factor['value'])}.")
    return value.ravel()


def _clause(factor: Any, counts: Ints, path: str, scale: Scale) -> Floats:
    states = _shaped(factor["states"], f"{path}.states", counts.shape, "a state's position for each variable")
    return _states(states, counts, f"{path}.states")


def _count(factor: Any, counts: Ints, path: str, scale: Scale) -> Floats:
    values = _shaped(factor["values"], f"{path}.values", (len(counts) + 1,), "a number for each count, from 0")
    return _on_scale(values, f"{path}.values", scale)


def _sparse(factor: Any, counts: Ints, path: str, scale: Scale) -> Floats:
    count = len(fields.sequence(factor["entries"], f"{path}.entries"))
    entries = _shaped(factor["entries"], f"{path}.entries", (count, len(counts)), "rows of a state for each variable")
    flat = _states(entries, counts, f"{path}.entries")
    first, classes = ragged.distinct_rows(flat, np.arange(count + 1) * len(counts))
    for k in np.flatnonzero(first[classes] != np.arange(count))[:1]:
        raise InvalidModel(f"{path}.entries[{k}]: is already at entries[{first[classes[k]]}].")
    values = _shaped(factor["values"], f"{path}.values", (count,), "one number for each of entries")
    default = _on_scale(_number(factor["default"], f"{path}.default"), f"{path}.default", scale)
    return np.concatenate([default, _on_scale(values, f"{path}.values", scale), flat])


_READERS: dict[str, Callable[[Any, Ints, str, Scale], Floats]] = {
    "noisy_or": _noisy_or, "noisy_max": _noisy_max, "parity": _parity, "clause": _clause, "count": _count,
    "all_different": lambda *_: np.empty(0), "sparse": _sparse,
}  # fmt: skip


def written(typed: TypedFactors, k: int) -> dict[str, Any]:
    """Factor k's fields, but for its scope. Lists of numbers are arrays."""
    kind, numbers, counts = typed.types[k], typed.posted_numbers(k), typed.states[typed.scope(k)]
    own: dict[str, Any]
    if kind == NOISY_OR:
        own = {"strengths": numbers[1:], "leak": float(numbers[0])}
    elif kind == NOISY_MAX:
        leak, *effects = np.split(numbers.reshape(-1, counts[-1]), 1 + ragged.starts(counts[:-1])[:-1])
        own = {"effects": effects, "leak": leak[0]}
    elif kind in (PARITY, CLAUSE):
        own = {"value": int(numbers[0])} if kind == PARITY else {"states": numbers.astype(np.int64)}
    elif kind in (COUNT, ALL_DIFFERENT):
        own = {"values": numbers} if kind == COUNT else {}
    else:
        entries = typed.sparse(k)[2]
        default = float(numbers[0]) if np.isfinite(numbers[0]) else str(numbers[0])
        own = {"default": default, "entries": entries, "values": numbers[1 : 1 + len(entries)]}
    return own
