"""Tree-reweighted belief propagation (Wainwright, Jaakkola and Willsky, 2005): an upper bound after any sweep."""

import math
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from cumulant.methods.trw.check import decompose, prove_pairwise
from cumulant.methods.trw.optimise import improve, informations
from cumulant.methods.trw.split import Split, edge_cost
from cumulant.numerics.kernels import Floats
from cumulant.propagation.choice import live_beliefs, make_engine
from cumulant.propagation.engine import Engine
from cumulant.propagation.iteration import Iteration
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Step, Steps, Task, lift
from cumulant.structure.couplings import effective_couplings
from cumulant.structure.forests import Mixture, cover_rest, grow_mixture
from cumulant.structure.locality import is_scattered, localise

_METHOD = "trw"
_FIRST_STEP = 0.8  # undamped, strongly coupled clusters swing for ever
_SWEEPS_FOR_EACH_RHO = 24  # truer slopes for ρ against more steps of it
_LEAST_RHO = 2e-3  # of the mean ρ, for the messages: smaller is truer to the bound, and slower to settle
_FOREST_EDGES = 2e7  # in all the forests of an optimised ρ: a tighter bound against the time to evaluate it
_ALWAYS_DECOMPOSED = 64  # factors; explicit forests give a tighter bound before the messages have settled
_MOST_DECOMPOSED = 2000  # factors, past which the cubic search for forests is not tried
_NO_MIXTURE = "No mixture of forests has this rho, so the result is an estimate and not an upper bound."
_NONE_FOUND = "No mixture of forests was found with this rho, so the result is an estimate and not an upper bound."
_NO_CERTIFICATE = "This rho is proved valid, but it could not be written as few enough forests for a certificate."


def solve(task: Task) -> Steps:
    if isinstance(task.options.rho, np.ndarray):
        yield from _with_given_rho(task, task.options.rho)
    elif is_scattered(task.graph) and not task.certificate:
        near = localise(task.graph)
        yield Step(_METHOD)
        with closing(_with_own_rho(replace(task, graph=near.graph))) as steps:
            last, extras = None, {}
            for step in steps:
                if step.extras and step.extras["rho"] is not last:
                    last, extras = step.extras["rho"], {"rho": near.lift_factors(step.extras["rho"])}
                yield replace(lift(step, near), extras=extras)
    else:
        yield from _with_own_rho(task)


class _Bounds:
    """Runs the messages for one ρ after another, and keeps the best bound."""

    def __init__(self, task: Task) -> None:
        self.task, self.sweeps, self.best = task, 0, math.inf
        self.engine: Engine = make_engine(task)
        self.cost = edge_cost(task.graph)
        # The shifts now and at the best bound, each thread's unary terms, and the forests.
        self.size = self.engine.size + (1 + task.certificate) * 8 * self.engine.message_count
        self.size += 8 * len(task.graph.unary) * task.allowance.threads + 64 * task.graph.factor_count
        task.allowance.require(self.size, "the tree-reweighted bound")

    def own_mixture(self) -> Pausing[Mixture]:
        demand = yield from effective_couplings(self.task.graph)
        random, complete = self.task.options.random(), self.task.certificate
        return (yield from grow_mixture(self.task.graph, demand, random, cost=self.cost, complete=complete))

    def start(self, rho: Floats, *, convex: bool = True) -> Pausing[Iteration]:
        """Messages barely move at a tiny ρ. Any give a true bound, so those for a somewhat larger one are used."""
        shifts = (yield from self.engine.shifts()) if self.sweeps else None
        least = _LEAST_RHO * min(self.task.graph.variable_count / max(len(self.task.graph.scopes), 1), 1)
        yield from self.engine.build(np.clip(rho, least, 1e6))
        if shifts is not None:
            yield from self.engine.adopt(shifts)
        task = replace(self.task, allowance=replace(self.task.allowance, memory=self._memory_for_engine()))
        return Iteration(self.engine, task, convex=convex, step=_FIRST_STEP, sweeps=self.sweeps)

    def _memory_for_engine(self) -> float:
        return self.task.allowance.memory - self.size + self.engine.size

    def split(self, rho: Floats, mixture: Mixture | None) -> Split:
        return Split(self.task.graph, rho, mixture, self.engine.skipped_states, self.task.allowance.threads)

    def progress(self, iteration: Iteration) -> Step:
        self.sweeps = iteration.sweeps
        beliefs = live_beliefs(self.engine, self.task)
        return Step(
            _METHOD, beliefs=beliefs, iterations=self.sweeps, residual=iteration.residual, converged=iteration.converged
        )

    def report(self, iteration: Iteration, split: Split) -> Pausing[Step]:
        shifts = yield from self.engine.shifts()
        if self.engine.loses_digits:  # a shift as large as a huge penalty would swamp the terms beside it
            np.maximum(shifts, -1e3 - 10 * self.task.graph.magnitude, out=shifts)
        upper = yield from split.bound(shifts)
        step = self.progress(iteration)
        if upper >= self.best:
            return replace(step, upper=self.best)
        self.best = upper
        certificate = partial(split.certificate, shifts) if self.task.certificate and split.mixture else None
        return replace(step, upper=upper, certificate=certificate, extras={"rho": split.rho})

    def converge(self, rho: Floats, mixture: Mixture | None, warnings: tuple[str, ...] = ()) -> Steps:
        iteration, split = (yield from as_steps(self.start(rho), _METHOD)), self.split(rho, mixture)
        while not iteration.finished:
            yield from as_steps(iteration.advance(), _METHOD)
            yield replace((yield from as_steps(self.report(iteration, split), _METHOD)), warnings=warnings)

    def optimise(self, mixture: Mixture) -> Steps:
        graph, allowance = self.task.graph, self.task.allowance
        allowance.require(self.size + 1024 * 8 * int(np.diff(graph.table_start).max(initial=0)), "optimising rho")
        room = min((allowance.memory - self.size) / 40, _FOREST_EDGES / self.cost) / (graph.variable_count + 1000)
        most_forests = int(max(len(mixture.forests), min(room, 8 * len(mixture.forests) + 200)))
        while True:
            iteration = yield from as_steps(self.start(mixture.rho), _METHOD)
            split, until, before = self.split(mixture.rho, mixture), self.sweeps + _SWEEPS_FOR_EACH_RHO, self.best
            while not iteration.finished and iteration.sweeps < until:
                yield from as_steps(iteration.advance(until - self.sweeps if self.sweeps else 1), _METHOD)
                step = yield from as_steps(self.report(iteration, split), _METHOD)
                yield replace(step, converged=False)
            if iteration.out_of_sweeps:
                return
            information = yield from as_steps(informations(self.engine), _METHOD)
            if iteration.converged and before - self.best <= iteration.tolerance * (information @ mixture.rho):
                yield step
                return
            mixture = yield from as_steps(improve(graph, mixture, information, most_forests), _METHOD)

    def estimate(self, rho: Floats, warning: str) -> Steps:
        yield Step(_METHOD, warnings=(warning,))
        iteration = yield from as_steps(self.start(rho, convex=False), _METHOD)
        while not iteration.finished:
            yield from as_steps(iteration.advance(), _METHOD)
            value = yield from as_steps(self.engine.free_energy(), _METHOD)
            yield replace(self.progress(iteration), estimate=value, warnings=(warning,), extras={"rho": rho})


def _with_own_rho(task: Task) -> Steps:
    bounds = _Bounds(task)
    mixture = yield from as_steps(bounds.own_mixture(), _METHOD)
    yield from bounds.optimise(mixture) if task.options.rho == "optimize" else bounds.converge(mixture.rho, mixture)


def _with_given_rho(task: Task, rho: Floats) -> Steps:
    bounds = _Bounds(task)
    proved, mixture = yield from as_steps(_prove(bounds, rho), _METHOD)
    if proved is None:
        steps = bounds.estimate(rho, _NO_MIXTURE if task.graph.is_pairwise or rho.max() > 1 else _NONE_FOUND)
    else:
        steps = bounds.converge(proved, mixture, (_NO_CERTIFICATE,) if task.certificate and not mixture else ())
    with closing(steps):
        for step in steps:
            yield replace(step, extras={"rho": rho})


def _prove(bounds: _Bounds, rho: Floats) -> Pausing[tuple[Floats | None, Mixture | None]]:
    """A valid ρ within rounding of the given one, if there is one, and its forests if they are known."""
    task, graph = bounds.task, bounds.task.graph
    proved = (yield from prove_pairwise(graph, rho)) if graph.is_pairwise else None
    if graph.is_pairwise and (proved is None or (not task.certificate and graph.factor_count > _ALWAYS_DECOMPOSED)):
        return proved, None
    own = yield from bounds.own_mixture()
    if np.abs(own.rho - rho).max(initial=0) <= 1e-12:
        return own.rho, own
    if (rho <= own.rho).all():  # taking a factor out of a forest leaves a forest
        proved = rho
    if graph.factor_count <= _MOST_DECOMPOSED and bounds.size + 24 * len(rho) ** 2 <= task.allowance.memory:
        deadline = task.allowance.seconds_left() / 3
        mixture = yield from decompose(
            graph, rho, task.options.random(), lambda: task.allowance.seconds_left() < deadline
        )
        if mixture is not None:
            mixture = yield from cover_rest(graph, mixture)
            return mixture.rho, mixture
    return proved, None
