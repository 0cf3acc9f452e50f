"""A schema for each of the library's methods, with the options that the library says it takes."""

import functools
import operator
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, create_model

from cumulant.operations.request.methods import COUNTS, METHODS
from cumulant_service.schemas.base import Schema


class Piece(Schema):
    parts: list[int]
    """Positions in the model's `edges`, `factors` or `statistics`."""
    weight: float = Field(gt=0, le=1)


_OPTIONS: dict[str, tuple[Any, str]] = {
    "max_iterations": (int, "Stop after this many iterations."),
    "tolerance": (float, "Converged once the residual is at most this."),
    "damping": (float, "The share of the old value that an update keeps, from 0 to below 1."),
    "seed": (int, "Fixes every random choice."),
    "restarts": (int, "How many starting points to try."),
    "tractable": (list[int], "The parts that q keeps exactly."),
    "max_width": (int, "The treewidth of q, whose parts are chosen for you. 1 is a forest."),
    "components": (int, "How many components the mixture q may have."),
    "rho": (Literal["optimize"] | list[float], "The share of the forests that hold each edge or factor."),
    "pieces": (list[Piece], "Tractable pieces that cover the model, with weights that sum to 1."),
    "i_bound": (int, "The most variables in a mini-bucket's message."),
    "regions": (list[list[str]], "Lists of variables' names. By default, the short cycles."),
    "estimate_share": (float, "The share of the time that goes to estimates and beliefs. 0 asks for bounds alone."),
    "confidence": (float, "The probability with which `log_z_interval` holds."),
}


def _option(name: str) -> tuple[Any, Any]:
    annotation, description = _OPTIONS[name]
    least, greatest = COUNTS.get(name, (None, None))
    return annotation | None, Field(None, description=description, ge=least, le=greatest)


def _schema(name: str) -> type[Schema]:
    options: dict[str, Any] = {option: _option(option) for option in METHODS[name].options}
    title = name.title().replace("_", "") + "Method"
    fields: dict[str, Any] = {"name": (Literal[name], ...), **options}
    return create_model(title, __base__=Schema, __doc__=METHODS[name].summary, **fields)


if TYPE_CHECKING:
    MethodChoice = dict[str, Any]
else:
    MethodChoice = functools.reduce(operator.or_, map(_schema, METHODS))
