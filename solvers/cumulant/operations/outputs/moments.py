"""The means and covariance of the statistics, and the mean and variance of the log-weight."""

from functools import partial

import numpy as np
from scipy import sparse

from cumulant.duality import statistics
from cumulant.duality.covariance import exact_covariance
from cumulant.duality.dual import Family
from cumulant.model import slots
from cumulant.model.conditioning import Conditioned, Lowered, condition
from cumulant.model.graph import Beliefs, Graph
from cumulant.numerics.kernels import FloatRows, Floats, IntRows
from cumulant.operations.outputs.distribution import SAMPLER, Distribution, Found
from cumulant.operations.request.question import Solved
from cumulant.operations.request.side_questions import has_time
from cumulant.solving import costs
from cumulant.solving.driver import Driver
from cumulant.solving.steps import Steps
from cumulant.solving.uncertainty import Moments

_SAMPLING_SHARE = 0.7  # of the time; the rest turns the samples into the output
_FEWEST_SAMPLES = 64


def means(distribution: Distribution, driver: Driver) -> Found:
    return distribution.from_beliefs(partial(statistics.means, distribution.asked.model), is_probability=False)


def covariance(distribution: Distribution, driver: Driver) -> Found:
    model, graph = distribution.asked.model, distribution.graph
    if _may_be_narrow(distribution, driver):
        conditioned = condition(graph, distribution.evidence, keep_idle=True, memory=driver.allowance().memory)
        if (exact := _exactly(conditioned.graph, Family.of(model, conditioned).matrix, driver)) is not None:
            return Found(exact, "exact", exact=True)
    distribution.sampled(driver, _SAMPLING_SHARE)
    matrix, terms = statistics.matrix(model), graph.variable_count + graph.factor_count

    def of_samples(rows: IntRows, weights: Floats) -> FloatRows:
        taken = slots.taken(graph, rows).T.ravel()
        shape, starts = (len(rows), matrix.shape[0]), np.arange(0, taken.size + 1, terms)
        values = (sparse.csr_array((np.ones(taken.size), taken, starts), shape) @ matrix).toarray()
        values -= weights @ values
        values *= np.sqrt(weights)[:, None]
        return values.T @ values

    count = matrix.shape[1]
    most = _affordable(costs.BLAS_PRODUCT * count**2 + costs.NUMPY_ENTRY * terms, 40 * (terms + count), driver)
    return distribution.from_samples(of_samples, most)


def log_weight_mean(distribution: Distribution, driver: Driver) -> Found:
    """Of the model as it was posted, so it is the derivative of log Z by `beta`."""
    posted = distribution.asked.model.graph
    if distribution.solved.wants != "factor_beliefs":
        return _sampled_moment(distribution, driver, is_variance=False)
    if not distribution.has_beliefs:
        return Found(None, None)
    logs = np.nan_to_num(slots.logs(posted), neginf=0.0)
    return distribution.from_beliefs(lambda beliefs: posted.constant + expectation(logs, beliefs), is_probability=False)


def log_weight_variance(distribution: Distribution, driver: Driver) -> Found:
    """The second derivative of log Z by `beta`."""
    if _may_be_narrow(distribution, driver):
        logs, conditioned = _posted_logs(distribution, driver.allowance().memory)
        if (exact := _exactly(conditioned.graph, sparse.csr_array(logs[:, None]), driver)) is not None:
            return Found(max(float(exact[0, 0]), 0.0), "exact", exact=True)
    return _sampled_moment(distribution, driver, is_variance=True)


def expectation(values: Floats, beliefs: Beliefs) -> float:
    """Of a number for each slot."""
    assert beliefs.factors is not None
    unary, entries = np.split(values, [len(beliefs.variables)])
    return float(unary @ beliefs.variables + entries @ beliefs.factors)


def _posted_logs(distribution: Distribution, memory: float) -> tuple[Floats, Conditioned]:
    """The question's graph, and for each of its slots the model's own log-weight."""
    conditioned = condition(distribution.graph.expanded(), distribution.evidence, memory=memory)
    posted = condition(
        distribution.asked.model.graph.expanded(), np.where(conditioned.alive, 0.0, -np.inf), memory=memory
    )
    return np.nan_to_num(slots.logs(posted.graph), neginf=0.0), conditioned


def _sampled_moment(distribution: Distribution, driver: Driver, is_variance: bool) -> Found:
    sampled, beta, evidence = distribution.sampled(driver, _SAMPLING_SHARE), distribution.beta, distribution.evidence
    moments = None if sampled is None else _samplers_own(sampled)
    has_likelihoods = evidence is not None and evidence[evidence > -np.inf].any()
    if moments is not None and beta and not has_likelihoods:  # the sampler saw far more states than it kept
        value, error, scale = (*moments[2:], beta**2) if is_variance else (*moments[:2], beta)
        return Found(value / scale, SAMPLER, error=None if error is None else error / abs(scale))
    posted = distribution.asked.model.graph

    def of_samples(rows: IntRows, weights: Floats) -> float:
        logs = posted.log_weights(rows)
        return float(weights @ (logs - weights @ logs) ** 2 if is_variance else weights @ logs)

    terms = posted.variable_count + len(posted.scopes)
    return distribution.from_samples(of_samples, _affordable(2 * costs.GATHERED_ENTRY * terms, 32 * terms, driver))


def _samplers_own(sampled: Solved) -> Moments | None:
    """None where it also weighed a noisy factor's hidden causes, which the model's log-weight sums over."""
    if isinstance(sampled.conditioned, Lowered) and sampled.conditioned.is_random.any():
        return None
    return sampled.solution.extras.get("log_weight")


def _may_be_narrow(distribution: Distribution, driver: Driver) -> bool:
    solved = distribution.solved
    is_known_wide = distribution.asked.method.may_eliminate and not solved.solution.bracket.exact
    if not distribution.graph.can_expand:
        return False
    fits = statistics.BYTES_PER_SLOT * slots.count(distribution.graph) < driver.allowance().memory
    return not is_known_wide and fits and has_time(driver, distribution.graph, once=True)


def _exactly(graph: Graph, matrix: sparse.csr_array, driver: Driver) -> FloatRows | None:
    results = []

    def steps() -> Steps:
        results.append((yield from exact_covariance(graph, matrix, driver.allowance())))

    driver.solve(steps(), headline=False)
    return results[0] if results else None


def _affordable(seconds: float, size: float, driver: Driver) -> int:
    """How many samples of this cost can be read twice: for the value, and for its error."""
    in_time = driver.seconds_left() / (2 * seconds + 1e-9)
    return int(max(min(in_time, driver.allowance().memory / 2 / (size + 1)), _FEWEST_SAMPLES))
