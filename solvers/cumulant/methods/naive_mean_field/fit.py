"""A q with its bound."""

from dataclasses import dataclass

import numpy as np

from cumulant.model.graph import Beliefs, Graph, independent_factor_beliefs
from cumulant.numerics.kernels import Floats
from cumulant.solving.steps import Certificate, Step, Task

METHOD = "mean_field"


@dataclass(frozen=True, eq=False)
class Fit:
    """q is the distribution of the graph `parameters`, or else the product of its marginals."""

    lower: float
    marginals: Floats
    factor_marginals: Floats | None = None
    parameters: Graph | None = None
    residual: float | None = None
    converged: bool = False

    def distribution(self, graph: Graph) -> Graph:
        if self.parameters is not None:
            return self.parameters
        with np.errstate(divide="ignore"):
            return Graph.from_factors(graph.states, [], np.log(self.marginals))

    def beliefs(self, task: Task) -> Beliefs:
        factors = self.factor_marginals
        if factors is None and task.wants == "factor_beliefs":
            factors = independent_factor_beliefs(task.graph, self.marginals)
        return Beliefs(self.marginals, factors)


class Record:
    """The best q so far, and the step that reports it."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.best = Fit(-np.inf, np.empty(0))
        self.iterations = 0

    def offer(self, fit: Fit) -> Step:
        """Count an iteration that ended at this q."""
        self.iterations += 1
        # Near a fixed point rounding decides which iterate is highest, and the later one is the better.
        if fit.lower >= self.best.lower - 1e-14 * abs(self.best.lower):
            self.best = fit
        best, task = self.best, self.task
        if best.lower == -np.inf:
            return Step(METHOD)
        return Step(
            METHOD,
            lower=best.lower,
            beliefs=lambda: best.beliefs(task),
            certificate=lambda: Certificate("lower", np.ones(1), [best.distribution(task.graph)]),
            iterations=self.iterations,
            residual=best.residual,
            converged=best.converged,
        )
