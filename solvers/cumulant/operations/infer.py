"""Bounds on log Z, beliefs, and whatever else follows from them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module

import numpy as np

from cumulant.errors import ZeroProbability
from cumulant.exact.circuit.cache import network_for
from cumulant.model.evidence import Evidence, Likelihoods, log_likelihoods
from cumulant.model.graph import Graph
from cumulant.model.interventions import Interventions, intervened
from cumulant.model.model import Model
from cumulant.numerics.kernels import Floats, Ints
from cumulant.operations.batches import compiled_cases
from cumulant.operations.outputs import belief_bounds, workload
from cumulant.operations.outputs.asked import ABOUT_TARGET, BY_STATE, FROM_SAMPLES, Asked, InferResult, Output, wants_of
from cumulant.operations.outputs.certificate import certificate
from cumulant.operations.outputs.distribution import Distribution, Found
from cumulant.operations.outputs.log_evidence import log_evidence, model_log_z, remembered_log_z
from cumulant.operations.outputs.reliability import report
from cumulant.operations.outputs.results import factor_tables
from cumulant.operations.request.entry import operation
from cumulant.operations.request.methods import MethodSpec
from cumulant.operations.request.question import solve_question, tempered
from cumulant.operations.request.side_questions import has_time, side_driver
from cumulant.solving.bracket import Bracket
from cumulant.solving.budget import Budget, Control
from cumulant.solving.diagnostics import Diagnostics, Run
from cumulant.solving.driver import Driver
from cumulant.solving.uncertainty import deviation

__all__ = ["InferResult", "Output", "answer", "infer"]

_COUNTING_WEIGHT = 0.2  # the time for turning samples into an output, beside 1 for drawing them
# The outputs that follow from the solved question, and their functions. Those of the moments load SciPy.
_LATER = {
    "means": "moments.means",
    "log_weight_mean": "moments.log_weight_mean",
    "joints": "joints.joints",
    "log_weight_variance": "moments.log_weight_variance",
    "covariance": "moments.covariance",
    "entropy": "entropy.entropy",
    "information": "target.information",
    "sensitivity": "target.sensitivity",
}
_CHECKPOINTED = {"log_z", "beliefs", "belief_arrays", "trace"}
_WITH_OUTPUTS_OF_THEIR_OWN = ("trw", "importance")  # `rho` and `log_z_interval`


@operation
def infer(
    model: Model,
    *,
    evidence: Evidence | None = None,
    likelihoods: Likelihoods | None = None,
    interventions: Interventions | None = None,
    method: MethodSpec | None = None,
    query: Sequence[str] | None = None,
    outputs: Sequence[Output] = ("beliefs",),
    joints: Sequence[Sequence[str]] | None = None,
    target: str | None = None,
    beta: float = 1.0,
    budget: Budget | None = None,
    control: Control | None = None,
) -> InferResult:
    """Bracket log Z under the evidence. `method` is a name, or a mapping with "name" and the method's options."""
    driver, model = Driver(budget, control), intervened(model, interventions)
    asked = Asked(model, method, query, outputs, joints, target)
    workload.set_time_aside(asked, driver)
    _prepare_for_interruption(asked, driver)
    graph, observed = tempered(model.graph, beta), log_likelihoods(model, evidence, likelihoods)
    return _from_circuit(asked, graph, observed, driver) or answer(asked, graph, beta, observed, driver)


def _prepare_for_interruption(asked: Asked, driver: Driver) -> None:
    """A job that asks for more than a checkpoint holds starts again with its whole budget."""
    is_held = asked.outputs <= _CHECKPOINTED and asked.method.name not in _WITH_OUTPUTS_OF_THEIR_OWN
    driver.checkpoints = is_held and driver.control.journal.keeps
    if asked.method.name == "monte_carlo":  # whose replicas are kept
        driver.rebuilding_seconds = 0.0
    if "certificate" in asked.outputs or asked.method.name == "trw":  # what it shows must be what gave the bound
        driver.control = replace(driver.control, known=Bracket())


def _from_circuit(asked: Asked, graph: Graph, evidence: Floats | None, driver: Driver) -> InferResult | None:
    network = network_for(graph, driver, compiled_cases.passes(asked)) if compiled_cases.can_answer(asked) else None
    if network is None:
        return None
    cases = compiled_cases.CompiledCases(asked)
    row = cases.answer(network, np.zeros((1, len(graph.unary))) if evidence is None else evidence[None])[0]
    log_z = float(row[2])
    if log_z == -math.inf:
        raise ZeroProbability
    if math.isnan(log_z):
        return None
    found, seconds = cases.fields(row), driver.elapsed()
    run = Run("exact", "exact", log_z, 0, None, True, seconds)
    return InferResult(diagnostics=Diagnostics("exact", cases.outputs, seconds, [], [run], {}, cases.sources), **found)


def answer(asked: Asked, graph: Graph, beta: float, evidence: Floats | None, driver: Driver) -> InferResult:
    """One question to `graph`, the model at `beta`, by the method that was asked for."""
    outputs, method, memory = asked.outputs, asked.method, driver.allowance().memory
    workload.set_memory_aside(asked, evidence is not None, driver)
    shares = _Shares(asked, beta, evidence, driver)
    solved = solve_question(
        graph, evidence, method, wants_of(outputs, graph, memory), driver, share=shares.take("log_z"),
        certificate="certificate" in outputs, needed=_needed(asked),
    )  # fmt: skip
    solution, distribution = solved.solution, Distribution(asked, graph, beta, evidence, solved)
    share = shares.take("samples")
    if share and not solution.exact_beliefs and not (solution.bracket.exact and "joints" not in outputs):
        distribution.prefer(distribution.sampled(driver, share))

    found = _by_state(distribution, driver, shares.take("belief_bounds")) if outputs & BY_STATE else {}
    if "factor_beliefs" in outputs:
        entries = distribution.from_beliefs(lambda beliefs: beliefs.factors)
        found["factor_beliefs"] = entries._replace(value=factor_tables(graph, entries.value))
    for output in _LATER:
        if output in outputs:
            side = side_driver(driver, shares.take(output))
            module, _, name = _LATER[output].partition(".")
            found[output] = getattr(import_module(f"cumulant.operations.outputs.{module}"), name)(distribution, side)
            driver.warnings += [warning for warning in side.warnings if warning not in driver.warnings]
    if "log_evidence" in outputs:
        ratio = Bracket(0.0, 0.0, 0.0, exact=True)
        if evidence is not None:
            total = model_log_z(asked.model, graph, beta, driver, shares.take("model_log_z"))
            side = side_driver(driver, shares.take("log_evidence"), driver.budget.gap)
            ratio = log_evidence(graph, evidence, solution.bracket, total, side)
        found["log_evidence"] = Found(ratio, None, ratio.exact)
        if driver.stop == "exact" and not ratio.exact:  # only the sum under the evidence was
            driver.stop = "gap" if ratio.width <= driver.budget.gap else "time"
    report(found, driver, warns=method.name == "auto")
    fields = {output: each.value for output, each in found.items()}
    if "certificate" in outputs:
        fields["certificate"] = certificate(solved)
    if "trace" in outputs:
        fields["trace"] = driver.trace
    if method.name in ("auto", "mean_field") and solution.bracket.lower == -math.inf:
        undecided = "No possible state was found in the time, and none was ruled out: Z may be 0."
        cause = undecided if solved.conditioned.graph.has_zeros else "The run ended before it had a lower bound."
        driver.warn(f"{cause} Raise the budget.")

    exact_outputs = ["log_z"] * solution.bracket.exact + [output for output, each in found.items() if each.exact]
    diagnostics = driver.diagnostics(exact_outputs)
    if driver.control.cancelled() and outputs - {*exact_outputs, "trace", "certificate"}:
        diagnostics.stop = "cancelled"
    if method.name == "trw" and "rho" in solution.extras:
        diagnostics.rho = method.posted_rho(solution.extras["rho"], solved.conditioned)
    return InferResult(solution.bracket, diagnostics, log_z_interval=solution.extras.get("log_z_interval"), **fields)


def _needed(asked: Asked) -> Ints | None:
    """The variables that the outputs are about, where the others may be summed out first."""
    outputs = asked.outputs - {"log_z", "log_evidence", "trace"}
    if not (asked.method.may_eliminate and outputs and outputs <= {*BY_STATE, "joints", "information"}):
        return None
    named = np.concatenate([np.array([asked.target] * ("information" in outputs), np.int32), *asked.joints])
    if outputs.isdisjoint(BY_STATE):
        return named
    return None if asked.variables is None else np.concatenate([asked.variables, named])


class _Shares:
    """Divides the time between the parts of an answer. What one does not use goes to those after it."""

    def __init__(self, asked: Asked, beta: float, evidence: Floats | None, driver: Driver) -> None:
        graph, memory = asked.model.graph, driver.allowance().memory
        self._weights = {"log_z": 1.0} | dict.fromkeys(asked.outputs & {"belief_bounds", "joints"}, 0.5)
        self._weights |= dict.fromkeys(asked.outputs & {"covariance", "entropy", "log_weight_variance"}, 1.0)
        if "log_weight_mean" in asked.outputs and wants_of(asked.outputs, graph, memory) != "factor_beliefs":
            self._weights["log_weight_mean"] = 1.0
        if asked.method.name == "auto" and asked.outputs & FROM_SAMPLES:  # one run serves them all, and they only count
            self._weights |= dict.fromkeys(asked.outputs & FROM_SAMPLES, _COUNTING_WEIGHT) | {"samples": 1.0}
        for output in asked.outputs & ABOUT_TARGET:  # a run for each of its states
            self._weights[output] = float(graph.states[asked.target])
        if "log_evidence" in asked.outputs and evidence is not None:
            self._weights["log_evidence"] = 0.2
            if remembered_log_z(asked.model, beta, side_driver(driver, 0.5, driver.budget.gap).budget) is None:
                self._weights["model_log_z"] = 1.0

    def take(self, part: str) -> float:
        """The part's share of the time that is left."""
        weight = self._weights.pop(part, 0.0)
        return weight and weight / (weight + sum(self._weights.values()))


def _by_state(distribution: Distribution, driver: Driver, share: float) -> dict[str, Found]:
    asked, solved = distribution.asked, distribution.solved
    conditioned, log_z, bounds = solved.conditioned, solved.solution.bracket, None
    found = distribution.from_beliefs(lambda beliefs: beliefs.variables[asked.states])
    if "belief_bounds" in asked.outputs and found.exact:
        decided = belief_bounds.decided_states(conditioned.alive, conditioned.source.state_start)[asked.states]
        bounds = belief_bounds.around_exact(found.value, belief_bounds.exact_error(solved.solution.rounding), decided)
    elif "belief_bounds" in asked.outputs:
        side = side_driver(driver, share)
        side.reserve = min(asked.writing_seconds, side.budget.seconds / 2)  # for moving the beliefs
        narrowed = asked.variables if has_time(driver, conditioned.graph) else np.empty(0, np.int32)
        bounds = belief_bounds.local_bounds(conditioned, narrowed, log_z, side)[asked.states]
        driver.warnings += side.warnings
        found = found._replace(value=belief_bounds.moved_inside(found.value, bounds, asked.counts))
        if asked.method.name == "auto" and (reach := deviation(found.value[:, None], bounds)) < (found.error or 0.5):
            found = found._replace(error=reach)
    return {output: found._replace(value=value) for output, value in asked.by_state(found.value, bounds).items()}
