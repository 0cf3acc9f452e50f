"""HTTP answers as the library's own result classes, built by following their annotations."""

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

import cumulant
from cumulant.model.builders import from_dict
from cumulant.model.model import Model
from cumulant.operations.batches.results import CaseProblem, CaseResult
from cumulant.operations.outputs.results import Tables

Decoder = Callable[[Any], Any]
_NULL_MEANS = {"lower": -math.inf, "upper": math.inf}


def result_of(operation: str, answer: dict[str, Any]) -> Any:
    return decoded(_result_class(operation), answer)


def decoded(hint: Any, value: Any) -> Any:
    return _decoder(hint)(value)


@functools.cache
def _result_class(operation: str) -> Any:
    return typing.get_type_hints(getattr(cumulant, operation))["return"]


@functools.cache
def _decoder(hint: Any) -> Decoder:
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hasattr(origin, "__value__"):  # an alias made by `type`, as NDArray is from NumPy 2.5
        return _decoder(origin.__value__)
    if origin in (typing.Union, types.UnionType):
        options = [option for option in arguments if option is not types.NoneType]
        if {*options} == {str, int}:  # a case's id
            return lambda value: value
        decode = _decoder(options[0]) if len(options) == 1 else _tables
        return lambda value: None if value is None else decode(value)
    if hint is Model:
        return from_dict
    if arguments == (CaseResult | CaseProblem,):
        return lambda cases: [decoded(CaseProblem if "problem" in case else CaseResult, case) for case in cases]
    if dataclasses.is_dataclass(hint):
        return _record_decoder(hint)
    if origin is np.ndarray:
        return _array
    if origin is dict and arguments[1] == Tables:
        return lambda values: {key: _tables(value) for key, value in values.items()}
    if origin is list:
        decode = _decoder(arguments[0])
        return lambda values: [decode(value) for value in values]
    return lambda value: value


def _record_decoder(record: Any) -> Decoder:
    decoders = {name: _decoder(hint) for name, hint in typing.get_type_hints(record).items()}

    def decode(value: dict[str, Any]) -> Any:
        known = (name for name in value if name in decoders)  # a later server may add fields
        return record(**{n: _NULL_MEANS.get(n) if value[n] is None else decoders[n](value[n]) for n in known})

    return decode


def _array(value: Any) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind in "iuf":
        return array
    # "inf" and "-inf" are spelled out, and null is the log of a weight of 0.
    return np.nan_to_num(np.array(value, np.float64), nan=-math.inf, posinf=math.inf, neginf=-math.inf)


def _tables(tables: Any) -> Any:
    """One array if they all have one shape, and otherwise a list of arrays."""
    try:
        return np.asarray(tables, np.float64) if len(tables) else []
    except ValueError:
        return [np.asarray(table, np.float64) for table in tables]
