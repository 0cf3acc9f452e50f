"""The kinds of model."""

from typing import Annotated, Any, Literal

from pydantic import Field

from cumulant_service.schemas.base import Number, Schema, Table

Scale = Annotated[
    Literal["potential", "log", "energy"],
    Field(description="A number v contributes the factor v, exp(v) or exp(-v). Impossible is 0, '-inf' or 'inf'."),
]
LogScale = Annotated[Literal["log", "energy"], Field(description="The weight is exp(sum), or exp(-sum).")]
Edge = Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=2, max_length=2)]


class Variable(Schema):
    name: str = Field(default_factory=str, description="By default, its position.")
    states: Annotated[int, Field(ge=1)] | list[str]
    """A count, or the states' names."""


class Factor(Schema):
    scope: list[str]
    values: Table


Probability = Annotated[float, Field(ge=0, le=1)]
Position = Annotated[int, Field(ge=0)]


class NoisyOr(Schema):
    """The child is last. P(child off) = (1 - leak) x the product of (1 - strength) over the parents that are on."""

    type: Literal["noisy_or"]
    scope: list[str]
    strengths: list[Probability]
    leak: Probability = 0


class NoisyMax(Schema):
    """The child is last, and takes the highest position drawn by the leak and by each parent."""

    type: Literal["noisy_max"]
    scope: list[str]
    effects: list[list[list[Probability]]]
    """For each parent and each of its states, a distribution over the child's states."""
    leak: list[Probability] | None = None


class Parity(Schema):
    """The number of variables that are on is even (0) or odd (1)."""

    type: Literal["parity"]
    scope: list[str]
    value: Literal[0, 1]


class Clause(Schema):
    """At least one variable is in its listed state."""

    type: Literal["clause"]
    scope: list[str]
    states: list[Position]


class Count(Schema):
    """A value for each number of variables that are on, from 0, on the model's scale."""

    type: Literal["count"]
    scope: list[str]
    values: list[Number]


class AllDifferent(Schema):
    """No two variables are at the same position."""

    type: Literal["all_different"]
    scope: list[str]


class Sparse(Schema):
    """A table with `values` at `entries` and `default` elsewhere, on the model's scale."""

    type: Literal["sparse"]
    scope: list[str]
    default: Number
    entries: list[list[Position]]
    values: list[Number]


Conditional = Factor | NoisyOr | NoisyMax


class FactorGraph(Schema):
    """The weight of a joint state is the product of the factors."""

    kind: Literal["factor_graph"]
    scale: Scale
    variables: list[Variable]
    factors: list[Conditional | Parity | Clause | Count | AllDifferent | Sparse] = Field(default_factory=list)


class BayesianNetwork(Schema):
    """Each variable is the last of exactly one scope, after its parents. There is no cycle, and each row sums to 1."""

    kind: Literal["bayesian_network"]
    variables: list[Variable]
    factors: list[Conditional] = Field(default_factory=list)


class Ising(Schema):
    """exp(Σ h x + Σ J x x) on the scale `log`. For the physicist's H = -Σ J s s - Σ h s, send βJ and βh on `log`."""

    kind: Literal["ising"]
    scale: LogScale
    domain: Literal["spin", "binary"]
    """`spin`: x in {-1, +1}. `binary`: x in {0, 1}."""
    fields: list[float]
    edges: list[Edge] = Field(default_factory=list)
    couplings: list[float] | list[list[float]] = Field(default_factory=list)
    """One for each edge. Or, with no `edges`, a symmetric or triangular matrix, in which each pair counts once."""


class Pairwise(Schema):
    """Variables with K states each, such as a Potts field or the labels of an image."""

    kind: Literal["pairwise"]
    scale: Scale
    unary: list[list[Number]]
    edges: list[Edge] = Field(default_factory=list)
    pairwise: list[list[Number]] | list[list[list[Number]]] = Field(default_factory=list)
    """One K x K table for all edges, or one for each."""
    weights: list[float] | None = None
    """Scales each edge's log-table. 0 removes the edge."""


class Statistic(Schema):
    name: str = Field(default_factory=str, description="By default, its position.")
    terms: list[Factor]
    """The statistic is the sum of its terms."""


class ExponentialFamily(Schema):
    """exp(θ·T(x)) on the scale `log`."""

    kind: Literal["exponential_family"]
    scale: LogScale
    variables: list[Variable]
    statistics: list[Statistic]
    theta: list[float]


ModelDocument = Annotated[
    FactorGraph | BayesianNetwork | Ising | Pairwise | ExponentialFamily, Field(discriminator="kind")
]

MODEL_EXAMPLES: dict[str, dict[str, Any]] = {
    "factor_graph": {
        "kind": "factor_graph",
        "scale": "potential",
        "variables": [{"name": "rain", "states": ["no", "yes"]}, {"name": "grass", "states": ["dry", "wet"]}],
        "factors": [
            {"scope": ["rain"], "values": [0.8, 0.2]},
            {"scope": ["rain", "grass"], "values": [[0.9, 0.1], [0.05, 0.95]]},
        ],
    },
    "bayesian_network": {
        "kind": "bayesian_network",
        "variables": [{"name": "flu", "states": ["no", "yes"]}, {"name": "fever", "states": ["no", "yes"]}],
        "factors": [
            {"scope": ["flu"], "values": [0.9, 0.1]},
            {"scope": ["flu", "fever"], "values": [[0.95, 0.05], [0.2, 0.8]]},
        ],
    },
    "ising": {
        "kind": "ising",
        "scale": "log",
        "domain": "spin",
        "fields": [0.1, 0.0, -0.2],
        "edges": [[0, 1], [1, 2], [2, 0]],
        "couplings": [0.5, -1.0, 0.3],
    },
    "pairwise": {
        "kind": "pairwise",
        "scale": "energy",
        "unary": [[0, 1, 2], [1, 0, 1], [2, 1, 0]],
        "edges": [[0, 1], [1, 2]],
        "pairwise": [[0, 1, 1], [1, 0, 1], [1, 1, 0]],
        "weights": [1.0, 0.5],
    },
    "exponential_family": {
        "kind": "exponential_family",
        "scale": "log",
        "variables": [{"name": "a", "states": 2}, {"name": "b", "states": 2}],
        "statistics": [{"name": "agree", "terms": [{"scope": ["a", "b"], "values": [[1, 0], [0, 1]]}]}],
        "theta": [0.7],
    },
}
