"""The table behind `auto`. The three lanes of bounds and estimates run side by side, each from top to bottom.

A new method takes a folder in `methods/` and an entry here.
"""

from dataclasses import replace
from functools import partial

from cumulant.auto import heavy_states, warm_up
from cumulant.auto.lane import Specialist
from cumulant.auto.warm_up import has_room_for_parents
from cumulant.methods.ancestral import solver as ancestral
from cumulant.methods.bethe import solver as bethe
from cumulant.methods.boundary import solver as boundary
from cumulant.methods.dense_spins import gaussian, quadratic
from cumulant.methods.diagnosis import chains
from cumulant.methods.directed.ascent import Ascent
from cumulant.methods.few_labels import solver as few_labels
from cumulant.methods.kikuchi import solver as kikuchi
from cumulant.methods.mean_field import solver as mean_field
from cumulant.methods.mini_bucket import moving
from cumulant.methods.mini_bucket.growth import Search
from cumulant.methods.naive_mean_field.ascent import MeanField
from cumulant.methods.naive_mean_field.fit import Record
from cumulant.methods.parity import solver as parity
from cumulant.methods.permanent import solver as permanent
from cumulant.methods.pfaffian import solver as pfaffian
from cumulant.methods.quadrature import solver as quadrature
from cumulant.methods.semidefinite import solver as semidefinite
from cumulant.methods.trw import solver as trw
from cumulant.numerics.kernels import Floats
from cumulant.sampling import solver as monte_carlo
from cumulant.solving.steps import Steps, Task
from cumulant.structure.spin_form import is_dense

_DENSE_DEGREE = 16  # below it a directed q keeps most couplings
_MANY_STATES = 7  # from which a table over three variables may be out of reach, and trees are much quicker
_LONG_WAIT = 0.1  # seconds without a lower bound
_ESTIMATE_SECONDS = 5.0  # after which messages seldom still settle
_FEWEST_SWEEPS, _AMPLE_SWEEPS = 300, 1500  # in the time: to sample at all, and for messages to matter little
_MESSAGES, _MESSAGES_BEFORE_SAMPLING = 0.3, 0.025  # the share of the time for each kind
_RESTARTS = 8


def _start(task: Task) -> Floats:
    return task.graph.unary_beliefs() if task.start is None else task.start


def _sweeps(count: int, task: Task) -> Steps:
    yield from MeanField(task).run(task.graph.unary, _start(task), Record(task), sweeps=count)


def _restarts(task: Task) -> Steps:
    yield from MeanField(task).restarts(_RESTARTS, Record(task))


def _quadratic(task: Task) -> Steps:
    bound = quadratic.Quadratic(task.graph, task.allowance)
    yield from bound.tighten()
    yield from bound.branch()


def _has_no_start(task: Task) -> bool:
    return task.findings.marginals is None


def _is_slow_to_warm_up(task: Task) -> bool:
    return _has_no_start(task) and warm_up.seconds(task) > _LONG_WAIT and not task.graph.has_zeros


def _has_dense_spins(task: Task) -> bool:
    return is_dense(task.graph, task.allowance)


def _has_very_dense_spins(task: Task) -> bool:
    return _has_dense_spins(task) and len(task.graph.scopes) >= _DENSE_DEGREE * task.graph.variable_count


def _has_many_states(task: Task) -> bool:
    return len(task.graph.unary) > _MANY_STATES * task.graph.variable_count


def _share_for_trees(task: Task) -> float:
    """All of the time, if mini-buckets could not make enough passes in it."""
    search = Search(task)
    return 0.15 if 3 * search.least_work < search.affordable(16) else 1.0


def _share_for_messages(task: Task) -> float:
    share = _MESSAGES_BEFORE_SAMPLING if monte_carlo.sweeps_in_reach(task) > _AMPLE_SWEEPS else _MESSAGES
    return min(share, _ESTIMATE_SECONDS / max(task.allowance.seconds_left(), _ESTIMATE_SECONDS))


def _sample(task: Task) -> Steps:
    """Without a pin, which would turn equal modes into a likely one and unlikely ones that are easy to miss."""
    graph = task.findings.unpinned or task.graph
    return monte_carlo.solve(replace(task, graph=graph, shared={graph: task.findings}))


def _can_sample(task: Task) -> bool:
    return monte_carlo.sweeps_in_reach(task) > _FEWEST_SWEEPS


# These come before any lane, and see the graph as it was posted: simplifying would hide its form.
CLOSED_FORMS = (
    Specialist("pfaffian", "exact", pfaffian.solve, pfaffian.applies),
    Specialist("permanent", "exact", permanent.solve, permanent.applies),
    Specialist("quadrature", "exact", quadrature.solve, quadrature.applies),
    Specialist("noisy_or_chains", "exact", chains.solve, chains.applies, 0.7),
    Specialist("ancestral", "exact", ancestral.solve, ancestral.applies, 0.15),
)

SPECIALISTS = (
    # Lower bounds
    Specialist("first_sweep", "lower", partial(_sweeps, 1), _is_slow_to_warm_up, certificate=None),
    Specialist("warm_up", "lower", warm_up.solve, _has_no_start, certificate=None),
    Specialist("naive", "lower", partial(_sweeps, 3), has_room_for_parents),
    Specialist("heavy_state", "lower", heavy_states.solve, heavy_states.applies),
    Specialist("gaussian", "lower", lambda task: gaussian.solve(task, _start(task)), _has_very_dense_spins, 0.4),
    Specialist("parity", "lower", parity.solve, has_room_for_parents),
    Specialist("directed", "lower", lambda task: Ascent(task, _start(task)).steps(), has_room_for_parents),
    Specialist("restarts", "lower", _restarts, instead_of="directed"),
    Specialist("mean_field", "lower", mean_field.solve, certificate=True),
    # Upper bounds
    Specialist("normalised", "upper", ancestral.free_bound, ancestral.applies),
    Specialist("quadratic", "upper", _quadratic, _has_dense_spins, 0.1, is_rival=True),
    Specialist("semidefinite", "upper", semidefinite.solve, semidefinite.applies, 0.25, is_rival=True),
    Specialist("few_labels", "upper", few_labels.solve, few_labels.applies, 0.3, is_rival=True),
    Specialist("trees_first", "upper", trw.solve, _has_many_states, _share_for_trees),
    Specialist("mini_bucket", "upper", moving.begin),
    Specialist("trees", "upper", trw.solve, instead_of="mini_bucket", certificate=None),
    # Estimates
    Specialist("bethe", "estimate", bethe.solve, share=_share_for_messages, certificate=None),
    Specialist("boundary", "estimate", boundary.solve, boundary.applies, 0.4),
    Specialist("kikuchi", "estimate", kikuchi.solve, share=_share_for_messages, certificate=None),
    Specialist("monte_carlo", "estimate", _sample, _can_sample, certificate=None),
)
