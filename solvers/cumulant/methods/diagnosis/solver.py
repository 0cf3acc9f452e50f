"""Exact diagnosis, by a trellis over which of the present effects have been caused so far."""

import math
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from cumulant.exact.planning.needs import Needs
from cumulant.exact.trellis.passes import OR
from cumulant.exact.trellis.trellis import Sum, Trellis, narrow_order
from cumulant.methods.diagnosis import quickscore
from cumulant.methods.diagnosis.network import Network
from cumulant.numerics.kernels import Floats
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Step, Steps, Task, within

METHOD = "exact"
_HOPELESS = 3.0  # times the time left, from which work is not begun
_TOO_MANY = (
    "The causes' beliefs are exact, but there is no time for those of all the unobserved effects, which are estimates. "
    "Name the variables that you need in query."
)
_SAMPLING_SHARE = 0.2  # of the time: it steadies the beliefs, and the rest narrows the bracket


def exactly(network: Network, task: Task, seconds: float = math.inf) -> Steps:
    """Nothing, unless the trellis fits the budget."""
    trellis, allowance, wants_beliefs = _trellis(network), task.allowance, task.wants != "log_z"
    if not trellis.fits(allowance, seconds, wants_beliefs):
        return
    total = yield from as_steps(trellis.sum(np.exp(network.logs), network.present.ends, wants_beliefs), METHOD)
    if not total.is_exact:
        return
    value = network.constant + (total.lower + total.upper) / 2
    bounds = (
        network.constant + total.lower - network.margin(value),
        network.constant + total.upper + network.margin(value),
    )
    yield Step(METHOD, *bounds, value, exact=True, converged=not wants_beliefs)
    if not wants_beliefs:
        return
    causes, _ = yield from as_steps(trellis.marginals(total), METHOD)
    absent = network.absent_if_independent(causes[:, 1])
    yield Step("diagnosis", beliefs=lambda: network.beliefs(causes, absent))
    error, passes = 0.0, len(network.leaves) * trellis.seconds(False)
    signed = (
        quickscore.absent(network, total.upper, allowance)
        if quickscore.seconds(network) < min(passes, _HOPELESS * allowance.seconds_left())
        else None
    )
    if signed is not None and (found := (yield from as_steps(signed, METHOD))) is not None:
        absent, error = found
    elif passes < _HOPELESS * allowance.seconds_left():
        yield from as_steps(_absent(network, trellis, total, absent), METHOD)
    else:
        yield Step(METHOD, converged=True, warnings=(_TOO_MANY,))
        return
    lower, upper = bounds[0] - error, bounds[1] + error  # the width also bounds the beliefs' error
    yield Step(METHOD, lower, upper, value, exact=True, converged=True, beliefs=lambda: network.beliefs(causes, absent))


def needs(network: Network, wants_beliefs: bool) -> Needs:
    """Of `exactly`."""
    own = (trellis := _trellis(network)).needs(wants_beliefs)
    unobserved = min(quickscore.seconds(network), len(network.leaves) * trellis.seconds(False))
    return replace(own, seconds=own.seconds + wants_beliefs * unobserved)


def _trellis(network: Network) -> Trellis:
    edges, leaks = network.present
    return Trellis(OR, edges, len(leaks), narrow_order(edges, len(leaks), len(network.causes)))


def bounded(network: Network, task: Task) -> Steps:
    from cumulant.methods.diagnosis import annealing, branching  # they load SciPy

    with closing(branching.Tree(network).steps(task)) as tree:
        yield next(tree)
        yield from within(_SAMPLING_SHARE * task.allowance.seconds_left(), partial(annealing.steps, network), task)
        yield from tree


def _absent(network: Network, trellis: Trellis, total: Sum, absent: Floats) -> Pausing[None]:
    """Correct the chances of those effects that have two causes or more in common with the present ones."""
    (rows, columns, strengths), leaks = network.unobserved
    is_coupled, start = np.isin(columns, network.present.edges.columns), network.unobserved.start
    for effect in np.flatnonzero(np.bincount(rows, is_coupled, len(leaks)) > 1).tolist():
        factors, own = np.ones(len(network.causes)), slice(start[effect], start[effect + 1])
        factors[columns[own]] = 1 - strengths[own]
        absent[effect] = np.exp(-leaks[effect]) * (yield from trellis.expectation(total, factors))
