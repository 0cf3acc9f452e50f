"""Structured mean field (Saul and Jordan, 1996): the natural-gradient step λ ← θ₁ + C⁻¹Dθ₂, halved until L rises."""

import math
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from cumulant.errors import BudgetTooSmall
from cumulant.exact.planning import orders
from cumulant.exact.planning.plan import make_plan
from cumulant.methods.mean_field.family import IMPOSSIBLE, Family, Member, family
from cumulant.methods.naive_mean_field.ascent import TOLERANCE, Sweeper
from cumulant.methods.naive_mean_field.fit import METHOD, Fit, Record
from cumulant.model import slots
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Ints
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Step, Steps, Task
from cumulant.structure import forests, subgraph
from cumulant.structure.couplings import effective_couplings
from cumulant.structure.feasible import PENALTY

_CONJUGATE_STEPS = 4  # an iteration, each going on from the last iteration's solution
_SHORTEST_STEP, _STEP_GROWTH = 1e-4, 1.5  # a step grows after a success: faster growth means more rejected trials
_FIRST_ITERATIONS, _FINALISTS = 4, 2  # for every start, and how many then go on: more choose better, and climb less
_WIDTHS = (3, 6, 9, 12, 16, 24)  # tried in turn: closer ones waste less of the memory, and more of the time


def refine(task: Task, naive: Fit, record: Record) -> Steps:
    """Offer q's of the family that the options ask for. `naive` is the best independent q."""
    options = task.options
    unfinished: list[tuple[Family, Member]] = []
    if options.tractable is None:
        families = _widening(task, naive)
    else:
        kept = np.flatnonzero(np.bincount(options.tractable)).astype(np.int32)
        families = _family(task, naive, kept, None, task.allowance.memory)
    for tractable in families:
        if tractable is None:
            yield Step(METHOD)
            continue
        # From the independent q, so as never to end below it, and from the kept factors alone, which is often better.
        independent = np.where(tractable.theta < PENALTY, tractable.theta, 0.0)
        allowed = tractable.graph.unary > -np.inf
        independent[: len(allowed)] = np.where(allowed, np.log(np.maximum(naive.marginals, 1e-40)), IMPOSSIBLE)
        for start in (tractable.theta, independent):
            member = yield from climb(
                task, tractable, start, record, min(options.max_iterations or 99, _FIRST_ITERATIONS)
            )
            unfinished.append((tractable, member))
        unfinished = sorted(unfinished, key=lambda pair: -pair[1].lower)[:_FINALISTS]
    for tractable, member in unfinished:
        yield from climb(
            task, tractable, member.parameters, record, (options.max_iterations or 1000) - _FIRST_ITERATIONS
        )


def _family(task: Task, naive: Fit, kept: Ints, order: Ints | None, memory: float) -> Iterator[Family | None]:
    """Pauses, and then the family."""
    unary = yield from _safe_unary(task.graph, kept, naive.marginals)
    yield (yield from family(replace(task.graph, unary=unary), kept, memory, order))


def _widening(task: Task, naive: Fit) -> Iterator[Family | None]:
    """Among pauses, families of bands and of the strongest factors: ever wider, up to `max_width` or the budget."""
    graph, allowance, most = task.graph, task.allowance, task.options.max_width or 0
    greedy = yield from orders.greedy_steps(graph, 30)
    for order in () if greedy is None else (greedy, orders.best_sweep(graph)[1]):
        if make_plan(graph, order).width <= most:
            with suppress(BudgetTooSmall):
                yield from _family(task, naive, np.arange(graph.factor_count, dtype=np.int32), order, allowance.memory)
                return
    priority = (yield from effective_couplings(graph)) ** 2 + 1e-12
    widths = sorted({min(width, most) for width in _WIDTHS})

    def affordable() -> float:
        entries = allowance.seconds_left() / costs.FITTED_SLOT  # leave time for a useful number of iterations
        return min(allowance.memory / 3, 200 * slots.count(graph) + 1e6 + 8 * entries)

    # Bands are quick to find and to climb, as no left-out factor joins two variables of one band.
    layers = subgraph.Layers(graph)
    with suppress(BudgetTooSmall):
        for width in sorted({widths[0], *widths[1::2], most}):
            if (bands := (yield from _strongest_bands(graph, layers, width, priority))) is None:
                break
            yield from _family(task, naive, *bands, affordable())
    with suppress(BudgetTooSmall):
        forest = yield from forests.heaviest_forest(graph, np.where(graph.arity == 2, priority, 0.0))
        yield from _family(task, naive, forest, None, allowance.memory / 3)
        for width in widths if most > 1 else ():
            yield from _family(task, naive, *(yield from subgraph.strongest(graph, width, priority)), affordable())


def _strongest_bands(
    graph: Graph, layers: subgraph.Layers, width: int, priority: Floats
) -> Pausing[tuple[Ints, Ints] | None]:
    """The factors of the deepest bands of this treewidth, and their order. None unless the graph is like a lattice."""
    for depth in sorted({2 * width, 2 * width - 2, 3 * width // 2, width} - {0, 1}, reverse=True):
        kept = max((layers.bands(depth, shift) for shift in (0, depth // 2)), key=lambda own: priority[own].sum())
        part = graph.with_factors(kept)
        yield
        greedy = yield from orders.greedy_steps(part, 30)
        if greedy is None:
            continue
        for order in (greedy, orders.best_sweep(part)[1]):
            yield
            if make_plan(part, order).width <= width:
                return kept, order
    return None


def climb(
    task: Task, tractable: Family, start: Floats, record: Record, iterations: int
) -> Generator[Step, None, Member]:
    """Offer each iterate from λ = `start`, and return the last. L never falls."""
    tolerance = TOLERANCE if task.options.tolerance is None else task.options.tolerance
    longest = length = 1 - (task.options.damping or 0.0)
    member = yield from as_steps(tractable.member(start), METHOD)
    size, projected = len(start), np.zeros(len(start))
    for iteration in range(iterations):
        if tractable.has_joint_pieces:
            if iteration == 0:  # the value that makes the start a fixed point
                projected = np.where(member.means[:size] > 1e-6, start - tractable.theta - member.fields[:size], 0.0)
            projected = yield from as_steps(_project_joint_pieces(tractable, member, projected), METHOD)
        direction = tractable.theta + member.fields[:size] + projected - member.parameters
        residual = 0.0
        while length >= _SHORTEST_STEP:
            trial = yield from as_steps(tractable.member(member.parameters + length * direction), METHOD)
            if trial.lower >= member.lower:
                residual = float(np.abs(trial.means - member.means).max(initial=0)) / length
                member, length = trial, min(_STEP_GROWTH * length, longest)
                break
            length /= 2
        factors = tractable.factor_marginals(member) if task.wants == "factor_beliefs" else None
        marginals, q = member.means[: len(task.graph.unary)], tractable.distribution(member.parameters)
        yield record.offer(Fit(member.lower, marginals, factors, q, residual, residual <= tolerance))
        if residual <= tolerance:
            break
    return member


def _project_joint_pieces(tractable: Family, member: Member, guess: Floats) -> Pausing[Floats]:
    """C⁻¹Dθ₂ for the left-out pieces with several variables in one component, by conjugate gradients from `guess`."""
    size = len(guess)
    values = np.concatenate([-guess, member.fields[size:]])
    means = member.means[:size]
    scale = np.where(means > 1e-9, 1 / np.maximum(means, 1e-9), 0.0)  # about the inverse of C's diagonal
    values[member.means == 0] = 0.0
    residual = yield from tractable.covariance(member, values)
    direction, energy = scale * residual, float(residual @ (scale * residual))
    noise = 1e-13 * float(values**2 @ member.means)
    for _ in range(_CONJUGATE_STEPS):
        if energy <= noise:
            break
        values[:size], values[size:] = direction, 0.0
        image = yield from tractable.covariance(member, values)
        if not (curvature := float(direction @ image)) > 1e-6 * energy:
            break
        guess, residual = guess + energy / curvature * direction, residual - energy / curvature * image
        previous, energy = energy, float(residual @ (scale * residual))
        direction = scale * residual + energy / previous * direction
    return guess


def _safe_unary(graph: Graph, kept: Ints, marginals: Floats) -> Pausing[Floats]:
    """The unary terms with enough states ruled out that no left-out factor can meet a zero or a huge penalty."""
    deep = ragged.reduce_rows(np.minimum, graph.tables, graph.table_start)[graph.table_of] < PENALTY
    deep[kept] = False
    if not deep.any():
        return graph.unary
    hard = graph.with_factors(np.flatnonzero(deep))
    hard = replace(hard, tables=np.where(hard.tables < PENALTY, -math.inf, 0.0), weights=np.ones(hard.factor_count))
    grown = marginals.copy()
    yield from Sweeper(hard).sweep(np.where(graph.unary > -np.inf, 0.0, -np.inf), grown)
    return np.where(grown + marginals > 0, graph.unary, -np.inf)
