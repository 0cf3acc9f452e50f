"""Ever larger directed q's, each planned around the best one so far."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from cumulant.methods.directed import planning
from cumulant.methods.directed.network import Network
from cumulant.methods.directed.restarts import ModeSearch
from cumulant.methods.naive_mean_field.fit import Fit
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import Floats, Ints
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Step, Steps, Task
from cumulant.structure import feasible
from cumulant.structure.couplings import stand_in

METHOD = "directed"
_GROWTH = 5.0  # of the size, from one level to the next
_ELASTICITY = 0.75  # size ∝ price^-this, roughly
_MOST_PASSES = 8  # over one q; a larger q then gains more
_FIRST_PRICE = 4e-3  # nats that a table of a pair's size must gain: less starts with a larger q
_STRETCH = 2.2  # a level grows by up to this more, if that makes it the last that the time allows
_SMOOTHING = 0.03  # of the marginals that guide a plan, so that no variable seems decided
_WORTHWHILE = 0.03  # the share of a level's gain that another pass must promise
_FRUITFUL = 1e-3  # the share of the width that a new plan of the largest size must gain
_PATIENCE = (8, 40)  # such plans in a row that may fail: more under constraints, where a lucky start gains much
_ENTRIES_A_STEP = 1_000_000


class Recipe(NamedTuple):
    """How a q is started."""

    stages: tuple[tuple[float, float], ...] = ()  # passes before the real ones: β, and the depth of the deepest entry
    anchor: float = 0.0  # the weight of one possible joint state in the first marginals


def _penalties(first: float, last: float, count: int) -> tuple[tuple[float, float], ...]:
    return tuple((1.0, depth) for depth in np.geomspace(first, last, count).tolist())


_REAL = (1.0, math.inf)
_SOFT = (Recipe(), Recipe(tuple((beta, math.inf) for beta in np.geomspace(0.2, 0.8, 7).tolist())))
_HARD = (
    Recipe(_penalties(5, 100, 4), 0.9),
    Recipe(_penalties(3, 100, 6)),
    Recipe(_penalties(2, 40, 16)),
    Recipe((), 1),
)


class Ascent:
    def __init__(self, task: Task, marginals: Floats) -> None:
        self.task, self.random = task, task.options.random()
        self.first_marginals = marginals
        self.best = Fit(-math.inf, marginals)
        states = max(len(marginals) / max(task.graph.variable_count, 1), 2)
        self.price, self.size = _FIRST_PRICE / states**2, 0.0  # of the last q
        self.most_size = math.inf
        self.gain = math.inf  # what the last level added
        self.passes, self.seconds_an_entry = 0, costs.SWEPT_ENTRY

    def steps(self) -> Steps:
        """It ends when it is exact, when nothing fits, or when plans have ceased both to grow and to pay."""
        is_constrained = feasible.is_constrained(self.task.graph)
        recipes = _HARD if is_constrained else _SOFT
        favourite, target, largest, fruitless = recipes[0], 0.0, 0.0, 0
        modes = ModeSearch(self.task) if ModeSearch.fits(self.task) and not is_constrained else None
        while fruitless < _PATIENCE[is_constrained]:
            before = self.best.lower
            for recipe in self._while_cheap(favourite, recipes * 4 if is_constrained else recipes[1:]):
                network = yield from as_steps(self._plan(target), METHOD)
                if network is None:
                    return
                old = self.best
                yield from self._climb(network, recipe)
                if network.is_exact:
                    return
                if self.best is not old and is_constrained:
                    favourite = recipe
                del network
            if not target and self.task.findings.state is not None:
                yield from self._try_state(self.task.findings.state)
            if modes is not None:
                yield from self._try_other_modes(modes, target)
            if self.best.lower == -math.inf:
                favourite = recipes[-1]
            self.gain = self.best.lower - before if before > -math.inf else math.inf
            width = self.task.findings.upper - self.best.lower
            is_flat = self.gain <= (_FRUITFUL * width if width < math.inf else 0.0) and self.best.lower > -math.inf
            fruitless = fruitless + 1 if is_flat and self.size < _STRETCH * largest else 0
            largest = max(largest, self.size)
            # The last level that the time allows is stretched to use all of it.
            affordable = self.task.allowance.seconds_left() / self._seconds(favourite, 1.0)
            target = max(target, self.size) * _GROWTH
            most = min(affordable, self.most_size)
            target = max(most if most < _STRETCH * target else target, 1.0)

    def _try_state(self, state: Ints) -> Steps:
        """A q planned and started around a heavy state. If it is the best, the later ones grow from it."""
        old, first = self.best, self.first_marginals
        sure = feasible.indicator(self.task.graph, state)
        self.first_marginals, self.best = sure, Fit(old.lower, sure)
        if (network := (yield from as_steps(self._plan(0.0), METHOD))) is not None:
            yield from self._climb(network, Recipe())
        if self.best.lower > old.lower:
            self.first_marginals = self.best.marginals
        else:
            self.first_marginals, self.best = first, old

    def _try_other_modes(self, modes: ModeSearch, target: float) -> Steps:
        mode = yield from modes.search()
        if mode is None or self._seconds(Recipe(), self.size) > 0.1 * self.task.allowance.seconds_left():
            return
        if (network := (yield from as_steps(self._plan(target), METHOD))) is not None:
            old = self.best
            yield from self._climb(network, Recipe(), mode)
            if self.best.lower > old.lower + 0.3 * min(self.gain, 1):
                self.first_marginals, modes.has_paid = self.best.marginals, True

    def _seconds(self, recipe: Recipe, size: float) -> float:
        return size * self.seconds_an_entry * (len(recipe.stages) + 3)

    def _while_cheap(self, favourite: Recipe, others: tuple[Recipe, ...]) -> Iterator[Recipe]:
        """The favourite, and then the others for as long as they take a small share of the time."""
        seconds_left = self.task.allowance.seconds_left
        enough = seconds_left() * (0.93 if len(others) > 1 else 0.97)
        yield favourite
        for recipe in others:
            if (
                seconds_left() - self._seconds(recipe, self.size) - costs.PLANNED_SLOT * len(self.task.graph.scopes)
                >= enough
            ):
                yield recipe

    def _blend(self) -> Floats:
        """Marginals between the first and the best q's, which is too sure of the variables that it cut off."""
        return (self.first_marginals + self.best.marginals) / 2

    def _plan(self, target: float) -> Pausing[Network | None]:
        """A q of about `target` entries, or at the present price if that is 0. None if even a small one won't fit."""
        graph, allowance = self.task.graph, self.task.allowance
        memory = allowance.memory - 48 * len(graph.unary)
        memory -= 16 * graph.entry_start[-1] * (self.task.wants == "factor_beliefs")
        uniform = 1 / np.repeat(graph.states, graph.states)
        guide = yield from stand_in(graph, (1 - _SMOOTHING) * self._blend() + _SMOOTHING * uniform)
        if self.size:  # so that no two plans are the same
            guide.precision[:] *= self.random.uniform(1, 1.3, graph.variable_count)
        planning_seconds = costs.PLANNED_SLOT * len(graph.scopes)
        hurry = planning_seconds > 0.2 * allowance.seconds_left()
        retries = 3 if planning_seconds < 0.2 * target * self.seconds_an_entry else 0
        while self.price < 1:
            if target and self.size:
                self.price *= min(max(self.size / target, 0.1), 10) ** (1 / _ELASTICITY)
                self.price = min(max(self.price, 1e-30), 0.5)
            layout = yield from planning.cheapest(graph, guide, self.price, memory, hurry)
            network = None if layout is None else Network(graph, layout)
            del layout
            if network is None or network.memory > memory:
                if network is not None:
                    self.most_size = 0.9 * network.size * memory / network.memory
                self.price *= 4 if network is None else 1.2 * (network.memory / memory) ** (1 / _ELASTICITY)
                self.size, retries, network = 0.0, 0, None
                continue
            self.size = network.size
            bytes_an_entry = min((network.memory + 9) / (self.size + 1), 9)
            self.most_size = network.size + 0.9 * (memory - network.memory) / bytes_an_entry
            if network.is_exact or not retries or 0.7 * target < self.size < 1.2 * target:
                return network
            retries, network = retries - 1, None
        return None

    def _climb(self, network: Network, recipe: Recipe, mode: Floats | None = None) -> Steps:
        graph, seconds_left = self.task.graph, self.task.allowance.seconds_left
        start = self._blend() if mode is None else mode
        if recipe.anchor:
            state = yield from feasible.search(graph, self.task.allowance, self.best.marginals, METHOD)
            start = recipe.anchor * feasible.indicator(graph, state) + (1 - recipe.anchor) * start
        yield from as_steps(network.start(start), METHOD)
        yield from as_steps(network.marginalise(), METHOD)
        # Zeros are raised to a floor. All the states that this lets in weigh under e^-40 of any bound above `trusted`.
        trusted = -2 * graph.magnitude - 1e6 if graph.has_zeros and not network.is_exact else -1e190
        floor = 2 * trusted
        previous = -math.inf
        for stage in (*(() if network.is_exact else recipe.stages), *[_REAL] * _MOST_PASSES):
            began = seconds_left()
            yield from as_steps(self._load(network.factor_entries, *stage, floor), METHOD)
            value = graph.constant + (yield from as_steps(network.improve(stage[0] * graph.unary), METHOD))
            lower = value - rounding.margin(graph.magnitude, value, network.roundings)
            self.passes += 1
            improved = stage is _REAL and lower > max(self.best.lower, trusted)
            if improved:
                yield Step(METHOD, lower=lower, iterations=self.passes)
            marginals = yield from as_steps(network.marginalise(), METHOD)
            if improved:
                factors = network.factor_entries.copy() if self.task.wants == "factor_beliefs" else None
                self.best = Fit(lower, marginals, factors)
                beliefs = partial(self.best.beliefs, self.task)
                yield Step(METHOD, lower=lower, beliefs=beliefs, iterations=self.passes, converged=network.is_exact)
            if math.isfinite(began):
                self.seconds_an_entry = max(began - seconds_left(), 1e-6) / max(network.size, 1)
            if stage is _REAL:
                # Another pass must promise to beat the best, and by a fair share of what a level gains.
                worthwhile = max(_WORTHWHILE * min(self.gain, 30), 0.5 * (self.best.lower - lower), 1e-9)
                if network.is_exact or value - previous < worthwhile:
                    return
                previous = value

    def _load(self, entries: Floats, beta: float, depth: float, floor: float) -> Pausing[None]:
        """Write out every factor's log-weights: no more than `depth` below its peak, tempered, and floored."""
        graph = self.task.graph
        batch = max(_ENTRIES_A_STEP * graph.factor_count // max(len(entries), 1), 1)
        for begin in range(0, graph.factor_count, batch):
            factors = slice(begin, begin + batch)
            start = graph.entry_start[begin : begin + batch + 1]
            values = graph.tables[ragged.positions(graph.table_start, graph.table_of[factors])]
            values *= np.repeat(graph.weights[factors], np.diff(start))
            if depth < math.inf:
                np.maximum(values, np.repeat(graph.peaks[factors] - depth, np.diff(start)), out=values)
            np.maximum(beta * values, floor, out=entries[start[0] : start[-1]])
            yield
