"""What `infer` and `infer_batch` can be asked for, and what they answer."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from cumulant.errors import InvalidRequest, TooLarge
from cumulant.limits import MAX_ANSWER_NUMBERS, MAX_ARITY
from cumulant.model import fields, slots
from cumulant.model.graph import Graph
from cumulant.model.model import Model
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, Floats, Ints
from cumulant.operations.outputs.belief_table import BeliefTable
from cumulant.operations.outputs.notebook import Result
from cumulant.operations.outputs.results import Tables, optional, rows_of
from cumulant.operations.request.methods import Method, MethodSpec
from cumulant.solving import costs
from cumulant.solving.bracket import Bracket
from cumulant.solving.diagnostics import Diagnostics, TracePoint
from cumulant.solving.steps import Wants

Output = Literal[
    "log_z", "beliefs", "belief_arrays", "factor_beliefs", "belief_bounds", "joints", "log_evidence", "means",
    "covariance", "entropy", "log_weight_mean", "log_weight_variance", "information", "sensitivity", "certificate",
    "trace",
]  # fmt: skip
_OUTPUTS = get_args(Output)
BY_STATE = frozenset({"beliefs", "belief_arrays", "belief_bounds"})
ABOUT_TARGET = frozenset({"information", "sensitivity"})
FROM_SAMPLES = frozenset({"joints", "covariance", "log_weight_variance"})  # where no exact sum fits

_MOST_JOINTS = 10_000
_BYTES_PER_FACTOR_BELIEF = 64  # with the copies that the methods keep


@dataclass
class InferResult(Result):
    """An output that was not asked for is None, and left out of the JSON."""

    log_z: Bracket
    """The natural log of the total weight of the states that agree with the evidence."""
    diagnostics: Diagnostics
    beliefs: Mapping[str, Mapping[str, float]] | None = optional()
    belief_arrays: Tables | None = optional()
    factor_beliefs: Tables | None = optional()
    belief_bounds: Mapping[str, Mapping[str, Sequence[float]]] | None = optional()
    """Proved `[lower, upper]` for each state."""
    joints: list[NDArray[np.float64] | None] | None = optional()
    log_evidence: Bracket | None = optional()
    means: Floats | None = optional()
    covariance: FloatRows | None = optional()
    entropy: Bracket | None = optional()
    log_weight_mean: float | None = optional()
    """Of the model's own log-weight, before `beta` and without likelihoods: minus the energy."""
    log_weight_variance: float | None = optional()
    """Times `beta` squared, it is the heat capacity."""
    information: dict[str, float] | None = optional()
    """Each variable's mutual information with `target`, in nats, under the evidence."""
    sensitivity: dict[str, Tables] | None = optional()
    """For each state of `target`, a table for each factor: the derivative of that state's belief by each entry."""
    certificate: dict[str, Any] | None = optional()
    log_z_interval: dict[str, float] | None = optional()
    trace: list[TracePoint] | None = optional()


class Asked:
    """A request's method, query and outputs, checked against the model before any work is done."""

    def __init__(
        self, model: Model, method: MethodSpec | None, query: Any, outputs: Any, joints: Any, target: Any = None
    ) -> None:
        self.model = model
        self.method = Method(method, model)
        self.variables = None if query is None else model.names.resolve_all(query, "query")
        self.outputs = checked_outputs(outputs)
        self.joints = [] if joints is None else _checked_joints(model, joints)
        if joints is not None:
            self.outputs.add("joints")
        elif "joints" in self.outputs:
            raise InvalidRequest('joints: the output joints needs the variables of each, such as [["a", "b"]].')
        self.target = None if target is None else model.names.resolve(target, "target")
        if (target is None) != self.outputs.isdisjoint(ABOUT_TARGET):
            raise InvalidRequest("target: goes with the outputs information and sensitivity. Give both or neither.")
        start = model.graph.state_start
        # The query's states, among all
        self.states = slice(None) if self.variables is None else ragged.positions(start, self.variables)
        self.state_count = len(model.graph.unary if isinstance(self.states, slice) else self.states)
        self.numbers = sum(map(self._count_numbers, self.outputs))

    @property
    def writing_seconds(self) -> float:
        return self.numbers * costs.WRITTEN_NUMBER

    def by_state(self, marginals: Floats, bounds: FloatRows | None) -> dict[str, Any]:
        """The outputs that come from the marginals of the query's states, and from their bounds."""
        found: dict[str, Any] = {}
        if "beliefs" in self.outputs:
            found["beliefs"] = BeliefTable(self.model.names, self.variables, marginals)
        if "belief_arrays" in self.outputs:
            start = self.model.graph.state_start if self.variables is None else ragged.starts(self.counts)
            found["belief_arrays"] = rows_of(marginals, start)
        if bounds is not None:
            found["belief_bounds"] = BeliefTable(self.model.names, self.variables, bounds)
        return found

    @property
    def counts(self) -> Ints:
        """The number of states of each variable of the query."""
        return self.model.graph.states if self.variables is None else self.model.graph.states[self.variables]

    @cached_property
    def labels(self) -> list[str]:
        """The names of the query's variables."""
        return list(
            map(self.model.names.variable, range(len(self.counts)) if self.variables is None else self.variables)
        )

    def about(self, model: Model) -> "Asked":
        """The same question to the model under other interventions."""
        other = copy.copy(self)
        other.model = model
        return other

    def _count_numbers(self, output: str) -> int:
        graph = self.model.graph
        if output in ("factor_beliefs", "means", "covariance", "certificate", "sensitivity"):
            graph = graph.expanded(f"outputs: {output} needs", "Leave it out.")
        if output in BY_STATE:
            count, remedy = self.state_count * (2 if output == "belief_bounds" else 1), "Name fewer variables in query."
        elif output == "information":
            count, remedy = len(self.counts), "Name fewer variables in query."
        elif output == "sensitivity":
            count, remedy = int(graph.entry_start[-1]) * int(graph.states[self.target]), "Leave it out."
        elif output == "factor_beliefs":
            count, remedy = int(graph.entry_start[-1]), "Leave it out."
        elif output in ("means", "covariance"):
            count, remedy = slots.statistic_count(self.model) ** (1 if output == "means" else 2), "Leave it out."
        elif output == "joints":
            count, remedy = (
                sum(math.prod(graph.states[joint].tolist()) for joint in self.joints),
                "Ask for smaller ones.",
            )
        else:
            return 0
        if count > MAX_ANSWER_NUMBERS:
            raise TooLarge(
                f"outputs: {output} has {count:,} numbers, and the limit is {MAX_ANSWER_NUMBERS:,}. {remedy}"
            )
        return count


def wants_of(outputs: set[str], graph: Graph, memory: float) -> Wants:
    if outputs & {"factor_beliefs", "means"} or ("entropy" in outputs and graph.can_expand):
        return "factor_beliefs"
    if "log_weight_mean" in outputs and graph.can_expand and _BYTES_PER_FACTOR_BELIEF * graph.entry_start[-1] < memory:
        return "factor_beliefs"  # or else the mean comes from samples
    return "beliefs" if outputs & {*BY_STATE, *FROM_SAMPLES, *ABOUT_TARGET, "log_weight_mean"} else "log_z"


def checked_outputs(outputs: Any) -> set[str]:
    if not fields.is_sequence(outputs):
        raise InvalidRequest('outputs: must be a list, such as ["beliefs"].')
    for index, output in enumerate(outputs):
        if output not in _OUTPUTS:
            raise InvalidRequest(f"outputs[{index}]: must be one of {', '.join(_OUTPUTS)}, not {fields.shown(output)}.")
    return set(outputs)


def _checked_joints(model: Model, joints: Any) -> list[Ints]:
    if not fields.is_sequence(joints):
        raise InvalidRequest('joints: must be a list of lists of variables, such as [["a", "b"]].')
    if len(joints) > _MOST_JOINTS:
        raise TooLarge(f"joints: there are {len(joints):,}, and the limit is {_MOST_JOINTS:,}. Ask for fewer.")
    result = [model.names.resolve_all(joint, f"joints[{index}]") for index, joint in enumerate(joints)]
    for index, joint in enumerate(result):
        if not len(joint):
            raise InvalidRequest(f"joints[{index}]: must name at least one variable.")
        if len(joint) > MAX_ARITY:
            raise TooLarge(f"joints[{index}]: has {len(joint)} variables, and the limit is {MAX_ARITY}.")
    return result
