"""The schema of each answer, derived from the library's result class: its fields, their types and their docstrings."""

import ast
import dataclasses
import functools
import inspect
import operator
import types
import typing
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, create_model

from cumulant.model.model import Model
from cumulant.operations.outputs.results import Tables
from cumulant_service.schemas.base import Number, Schema, Table
from cumulant_service.schemas.models import ModelDocument


class Answer(Schema):
    model_config = ConfigDict(extra="ignore")  # a later version may add fields


class Interval(Answer):
    """Holds with the probability `confidence`, so it is no proof."""

    lower: float | None
    upper: float | None
    confidence: float


# The fields of which JSON says more, or less, than the library's type. It has no infinity, and writes null or "inf".
_BY_NAME: dict[str, Any] = {
    "lower": float | None,
    "upper": float | None,
    "log_weights": list[float | None],
    "theta": list[Number],
    "belief_arrays": list[list[float]],
    "log_z_interval": Interval,
}


@functools.cache
def schema_of(result: type) -> type[Answer]:
    """`InferResult` gives `InferAnswer`. A field is required unless the library leaves it out while it is None."""
    hints, texts = typing.get_type_hints(result, include_extras=True), _docstrings(result)
    fields: dict[str, Any] = {}
    for field in dataclasses.fields(result):
        if (hint := hints[field.name]) is not types.NoneType:
            written = _BY_NAME.get(field.name) or _as_json(hint)
            default: Any = None if "omit_none" in field.metadata else ...
            nullable = types.NoneType in typing.get_args(hint)
            fields[field.name] = written | None if nullable else written, Field(default, description=texts[field.name])
    name = result.__name__.replace("Result", "Answer")
    return create_model(name, __base__=Answer, __doc__=texts[result.__name__], **fields)


def _as_json(hint: Any) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        if set(typing.get_args(Tables)) <= set(arguments):
            return list[Table]
        return functools.reduce(operator.or_, map(_as_json, arguments))
    if origin is Annotated and len(arguments) == 3:  # a kernel's array, with its element and its number of axes
        element = float if "float" in str(arguments[1]) else int
        return functools.reduce(lambda inner, _: list[inner], range(arguments[2]), element)  # type: ignore
    if origin in (list, Sequence):
        return list[_as_json(arguments[0])]  # type: ignore[misc]
    if origin in (dict, Mapping):
        return dict[str, _as_json(arguments[1])]  # type: ignore[misc]
    if hint is Model:
        return ModelDocument
    if dataclasses.is_dataclass(hint):
        return schema_of(hint)  # type: ignore[arg-type]
    return Table if hint == NDArray[np.float64] else hint


def _docstrings(record: type) -> dict[str, str | None]:
    """Of the class and its bases, and of each field that has one under it."""
    texts: dict[str, str | None] = dict.fromkeys(field.name for field in dataclasses.fields(record))
    for base in filter(dataclasses.is_dataclass, reversed(record.__mro__)):
        definition: Any = ast.parse(inspect.getsource(base)).body[0]
        texts[base.__name__] = ast.get_docstring(definition)
        for statement, following in pairwise(definition.body):
            match statement, following:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    texts[name] = inspect.cleandoc(text)
    return texts
