"""The methods by name, and a request's `method` restated for the graph that it runs on."""

import importlib
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from cumulant.errors import InvalidRequest
from cumulant.model import fields
from cumulant.model.conditioning import Conditioned
from cumulant.model.model import Model
from cumulant.numerics.kernels import Floats, Ints
from cumulant.solving.options import Options, Piece
from cumulant.solving.steps import Solver

MethodSpec = str | Mapping[str, Any]


class Entry(NamedTuple):
    module: str  # imported only when used, so that a small exact question starts fast
    summary: str
    options: tuple[str, ...]


_ITERATIVE = ("max_iterations", "tolerance", "damping", "seed")
METHODS = {
    "auto": Entry(
        "auto.solver", "The tightest bracket and best beliefs that fit the budget.", ("seed", "estimate_share")
    ),
    "exact": Entry("exact.solver", "The exact value, or `budget_too_small` with what it would need.", ("seed",)),
    "mean_field": Entry(
        "methods.mean_field.solver",
        "A lower bound from a tractable q.",
        (*_ITERATIVE, "restarts", "tractable", "max_width", "components"),
    ),
    "trw": Entry("methods.trw.solver", "An upper bound from a mixture of forests.", (*_ITERATIVE, "rho")),
    "decomposition": Entry(
        "methods.decomposition.solver", "An upper bound from pieces that you choose.", (*_ITERATIVE, "pieces")
    ),
    "mini_bucket": Entry(
        "methods.mini_bucket.solver", "An upper bound from weighted mini-buckets.", (*_ITERATIVE, "i_bound")
    ),
    "bethe": Entry(
        "methods.bethe.solver", "Loopy belief propagation: an estimate, and sometimes a lower bound.", _ITERATIVE
    ),
    "kikuchi": Entry(
        "methods.kikuchi.solver", "Generalised belief propagation: an estimate.", (*_ITERATIVE, "regions")
    ),
    "importance": Entry(
        "methods.importance.solver",
        "Importance sampling: an estimate with a confidence interval.",
        (*_ITERATIVE, "confidence", "i_bound"),
    ),
    "monte_carlo": Entry(
        "sampling.solver",
        "Sequential Monte Carlo: an estimate and beliefs, with measured errors.",
        ("max_iterations", "tolerance", "seed"),
    ),
}

# The least and greatest value of each whole-number option.
COUNTS = {
    "max_iterations": (1, 10**12),
    "seed": (0, 2**63 - 1),
    "restarts": (0, 10**6),
    "max_width": (0, 60),
    "components": (1, 1024),
    "i_bound": (1, 60),
}
_REALS = {
    "tolerance": (lambda value: 0 <= value < math.inf, "at least 0"),
    "damping": (lambda value: 0 <= value < 1, "at least 0 and below 1"),
    "estimate_share": (lambda value: 0 <= value <= 1, "from 0 to 1"),
    "confidence": (lambda value: 0 < value < 1, "between 0 and 1"),
}


class Method:
    """A request's `method`, checked against the model. Its parts are positions among the posted factors."""

    def __init__(self, spec: MethodSpec | None, model: Model) -> None:
        if not isinstance(spec, str | Mapping | None):
            raise InvalidRequest('method: must be an object, such as {"name": "trw"}.')
        given = {"name": spec} if isinstance(spec, str) else dict(spec or {})
        self.name = given.pop("name", "auto")
        if not isinstance(self.name, str) or self.name not in METHODS:
            raise InvalidRequest(f"method.name: must be one of {', '.join(METHODS)}, not {fields.shown(self.name)}.")
        self._model = model
        self._values = {key: self._checked(key, value) for key, value in given.items() if value is not None}
        if "tractable" in self._values and "max_width" in self._values:
            raise InvalidRequest("method: give tractable or max_width, not both.")

    @property
    def may_eliminate(self) -> bool:
        return self.name in ("auto", "exact")

    @property
    def seed(self) -> int:
        return self._values.get("seed", 0)

    @property
    def solver(self) -> Solver:
        return importlib.import_module(f"cumulant.{METHODS[self.name].module}").solve

    def options(self, conditioned: Conditioned) -> Options:
        values = dict(self._values)
        if "tractable" in values:
            values["tractable"] = _surviving(values["tractable"], conditioned.factors)
        if "pieces" in values:
            values["pieces"] = [Piece(_surviving(p.factors, conditioned.factors), p.weight) for p in values["pieces"]]
        if isinstance(values.get("rho"), np.ndarray):
            values["rho"] = values["rho"][conditioned.factors]
        if "regions" in values:
            regions = (_surviving(region, conditioned.variables) for region in values["regions"])
            values["regions"] = [region for region in regions if len(region)]
        return Options(**values)

    def posted_rho(self, rho: Floats, conditioned: Conditioned) -> Floats:
        """A weight for each posted factor. One that the evidence took out of every cycle keeps its own, or has 1."""
        given = self._values.get("rho")
        result = given.copy() if isinstance(given, np.ndarray) else np.ones(conditioned.source.factor_count)
        result[conditioned.factors] = rho
        return result

    def _checked(self, key: str, value: Any) -> Any:
        path, allowed = f"method.{key}", METHODS[self.name].options
        if key not in allowed:
            raise InvalidRequest(f"{path}: is not an option of {self.name}. Its options are {', '.join(allowed)}.")
        if key in COUNTS:
            least, greatest = COUNTS[key]
            if not _is_number(value) or not least <= value <= greatest or value % 1:  # JSON's 1e4 is a float
                raise InvalidRequest(
                    f"{path}: must be a whole number from {least} to {greatest}, not {fields.shown(value)}."
                )
            return int(value)
        if key in _REALS:
            accepts, rule = _REALS[key]
            if not _is_number(value) or not accepts(value):
                raise InvalidRequest(f"{path}: must be a number {rule}, not {fields.shown(value)}.")
            return float(value)
        if key == "rho":
            return value if isinstance(value, str) and value == "optimize" else self._rho(value)
        if not fields.is_sequence(value):
            raise InvalidRequest(f"{path}: must be a list.")
        if key == "regions":
            return [self._model.names.resolve_all(region, f"{path}[{k}]") for k, region in enumerate(value)]
        return self._pieces(value) if key == "pieces" else self._factors(value, path)

    def _rho(self, value: Any) -> Floats:
        graph = self._model.graph
        if not fields.is_sequence(value):
            raise InvalidRequest('method.rho: must be "optimize", or a list with one number for each edge.')
        # A factor of one variable is no edge, so it may be left out.
        edges = graph.arity >= 2
        count = int(edges.sum()) if len(value) == edges.sum() else graph.factor_count
        given = fields.vector(value, "method.rho", count, "edge or factor", InvalidRequest)
        fields.refuse(given < 0, given, "method.rho", "must be at least 0", InvalidRequest)
        rho = np.ones(graph.factor_count)
        rho[edges if count < graph.factor_count else slice(None)] = given
        return rho

    def _factors(self, parts: Any, path: str) -> Ints:
        statistics = self._model.statistics
        count = self._model.graph.factor_count if statistics is None else len(statistics.theta)
        chosen = fields.positions(parts, path, count, self._parts_name, InvalidRequest)
        if chosen.ndim != 1:
            raise InvalidRequest(f"{path}: must be a flat list of positions among the model's {self._parts_name}.")
        return chosen if statistics is None else np.flatnonzero(np.isin(statistics.of_factor, chosen)).astype(np.int32)

    def _pieces(self, given: Any) -> list[Piece]:
        pieces, statistics = [], self._model.statistics
        covered = self._model.graph.arity < 2
        for index, piece in enumerate(given):
            path = f"method.pieces[{index}]"
            if not isinstance(piece, Mapping) or piece.keys() != {"parts", "weight"}:
                raise InvalidRequest(f"{path}: must be an object with parts and weight.")
            weight = piece["weight"]
            if not _is_number(weight) or not 0 < weight <= 1:
                raise InvalidRequest(f"{path}.weight: must be above 0 and at most 1, not {fields.shown(weight)}.")
            pieces.append(Piece(self._factors(piece["parts"], f"{path}.parts"), float(weight)))
            covered[pieces[-1].factors] = True
        total = math.fsum(piece.weight for piece in pieces)
        if abs(total - 1) > 1e-6:
            raise InvalidRequest(f"method.pieces: the weights must sum to 1, not {total:.9g}.")
        if not covered.all():
            part = covered.argmin() if statistics is None else statistics.of_factor[covered.argmin()]
            raise InvalidRequest(f"method.pieces: {self._parts_name}[{part}] is in no piece. Add it to one.")
        return [Piece(piece.factors, piece.weight / total) for piece in pieces]

    @property
    def _parts_name(self) -> str:
        return "factors" if self._model.lists_factors else "edges" if self._model.statistics is None else "statistics"


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _surviving(chosen: Ints, kept: Ints) -> Ints:
    """The positions in `kept` of those `chosen` that are in it."""
    return np.flatnonzero(np.isin(kept, chosen)).astype(np.int32)
