"""A solver is a function from a `Task` to a generator of ever better `Step`s."""

import math
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Protocol

from cumulant.errors import BudgetTooSmall
from cumulant.model.graph import Beliefs, Graph
from cumulant.numerics.kernels import Floats, clock
from cumulant.solving.findings import Findings
from cumulant.solving.journal import Journal
from cumulant.solving.options import Options
from cumulant.solving.uncertainty import Samples

Wants = Literal["log_z", "beliefs", "factor_beliefs"]  # each includes the one before


@dataclass(frozen=True)
class Allowance:
    """What a solver may use. It reads the time left only to choose its work: stopping is the driver's job."""

    memory: float = 2.0**31  # bytes
    threads: int = 1
    seconds_left: Callable[[], float] = lambda: math.inf
    journal: Journal = field(default_factory=Journal)

    def require(self, size: float, purpose: str) -> None:
        """Call before allocating `size` bytes."""
        if size > self.memory:
            megabytes = math.ceil(min(size, 1e300) / 2**20)
            detail = f"budget.memory_mb: {purpose} needs about {megabytes:.6g} MB. Raise the budget."
            raise BudgetTooSmall(detail, memory_mb=float(megabytes))


@dataclass(frozen=True, eq=False)
class Task:
    """`graph` is in the form that `Conditioned` describes, and may have no factors or no variables."""

    graph: Graph
    options: Options = field(default_factory=Options)
    allowance: Allowance = field(default_factory=Allowance)
    wants: Wants = "beliefs"
    start: Floats | None = None  # another method's marginals, to start from
    certificate: bool = False  # one will be asked for, so every bound should come with one
    shared: dict[Graph, Findings] = field(default_factory=dict)  # a task made by `replace` keeps the same one

    @property
    def findings(self) -> Findings:
        return self.shared.setdefault(self.graph, Findings())


@dataclass(frozen=True, eq=False)
class Certificate:
    """Tractable graphs over the task's variables, from which a bound can be recomputed.

    For "lower", q is the mixture of the graphs' distributions with these weights, and their supports are disjoint.
    For "upper", the weighted sum of the graphs' log-weights is the task's.
    """

    gives: Literal["lower", "upper"]
    weights: Floats
    graphs: list[Graph]


class Estimate(NamedTuple):
    value: float
    error: float | None
    source: str


@dataclass(frozen=True, eq=False)
class Step:
    """What a solver knows now. A bare `Step(method)` only lets the driver look at the clock: yield every 50 ms or so.

    `lower` and `upper` bound the log Z of the task's graph, its constant included, and allow for the solver's own
    rounding. The callables do their work only when asked, at any time that the solver is paused or has ended.
    A solver that proves Z = 0 raises `ZeroProbability`.
    """

    method: str
    lower: float = -math.inf
    upper: float = math.inf
    estimate: float | None = None
    exact: bool = False  # the sum was done in full, and any beliefs in this step are the true marginals
    beliefs: Callable[[], Beliefs] | None = None
    certificate: Callable[[], Certificate] | None = None
    iterations: int = 0  # in all so far
    residual: float | None = None
    converged: bool = False  # with `exact`: everything that the task wants is done
    warnings: tuple[str, ...] = ()
    extras: dict[str, Any] = field(default_factory=dict)  # "rho", "log_z_interval", "log_weight"
    error: float | None = None  # of `estimate`, as `uncertainty` defines one
    belief_error: float | None = None  # of the worst of the variables' beliefs
    perturbed: Callable[[], Iterable[Beliefs]] | None = None  # `beliefs`, each copy displaced by a standard error
    samples: Callable[[], Samples] | None = None
    best_estimate: Estimate | None = None  # a portfolio's choice among its methods, where `estimate` is this one's own
    belief_source: str | None = None  # where a portfolio has chosen another method's beliefs
    seconds: float | None = None  # spent on this step, where that is not the time since the last one

    @property
    def has_news(self) -> bool:
        return self.lower > -math.inf or self.upper < math.inf or self.estimate is not None or self.beliefs is not None


Steps = Generator[Step, None, None]
Solver = Callable[[Task], Steps]


class Reduction(Protocol):
    """A smaller graph with the same Z as another, to within a margin."""

    @property
    def graph(self) -> Graph: ...

    def margin(self, value: float) -> float: ...

    def lift_beliefs(self, beliefs: Beliefs) -> Beliefs: ...


def lift(step: Step, reduction: Reduction) -> Step:
    """A step on the reduced graph, as a step on the graph that it came from. Its `samples` stay as they are."""
    beliefs, perturbed = step.beliefs, step.perturbed
    return replace(
        step,
        lower=step.lower - reduction.margin(step.lower),
        upper=step.upper + reduction.margin(step.upper),
        beliefs=None if beliefs is None else lambda: reduction.lift_beliefs(beliefs()),
        perturbed=None if perturbed is None else lambda: map(reduction.lift_beliefs, perturbed()),
    )


def lifted(steps: Steps, reduction: Reduction) -> Steps:
    with closing(steps):
        for step in steps:
            yield lift(step, reduction)


def within(seconds: float, solver: Solver, task: Task, overtime: Callable[[], bool] = lambda: False) -> Steps:
    """`solver`, given only the next `seconds` of the task's time, and any more for which `overtime` holds."""
    deadline = clock() + seconds

    def seconds_left() -> float:
        return min(deadline - clock(), task.allowance.seconds_left())

    with closing(solver(replace(task, allowance=replace(task.allowance, seconds_left=seconds_left)))) as steps:
        for step in steps:
            yield step
            if seconds_left() <= 0 and not overtime():
                return
