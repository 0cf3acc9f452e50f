"""The search for a good plan of mini-buckets: recipes race at a small size, and the winner grows with the budget."""

import math
from collections.abc import Callable, Generator
from dataclasses import replace

import numpy as np

from cumulant.errors import ZeroProbability
from cumulant.exact.contraction.engine import sum_steps
from cumulant.exact.planning import orders
from cumulant.exact.planning.plan import make_plan as make_exact_plan
from cumulant.methods.mini_bucket.partition import FILL
from cumulant.methods.mini_bucket.recipes import DECIDED, LEAN, RECIPES, SWEEP, USUAL, Recipe
from cumulant.methods.mini_bucket.regions import MAX_BITS, Ordered, Plan, in_order, make_plan
from cumulant.methods.mini_bucket.relaxation import DAMPING_MEMORY, PLAIN, STEP, Manner, Relaxation
from cumulant.model.graph import Beliefs, Graph
from cumulant.numerics.kernels import Bools, Floats, Ints
from cumulant.solving import costs
from cumulant.solving.extremes import extremes
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Step, Steps, Task
from cumulant.structure import influence

METHOD = "mini_bucket"
_RACE_PASSES = 8  # for each recipe: more judge it better, and leave the winner less time
_LAST_PASSES = 16  # that the last plan must have time for: fewer buy larger regions, left further from their best
SETTLED = 0.005  # of a plan's whole gain. When five passes add less, a larger plan pays better.
_RACE_SHARE = 0.12  # of the time left, after which a round tries no more recipes than its first two
_TRIAL_SHARE = 0.18  # the most for one recipe, or there is no race
_PLANS_A_RECIPE = 10  # that its order and the search for its size cost as much as
_HANDICAP = 0.005  # of the race's whole gain, for each place down the table: small plans say little about near ties
_UNSTEADY_PASSES = 20  # in which a bound that has risen is not taken to have settled
_GROWTH = 4  # of the work from one round to the next: less wastes more on plans that are thrown away
_ORDERING_SHARE = 0.15  # of the time left that one order may take
_SHUFFLING = 0.15  # the deviation of the noise in a shuffled order's log-uncertainties
_HOPE = 4  # times its last two passes' gain, that a trial may still make
LONG_SECONDS = 25.0  # in which it pays to move regions
_OPENING = 0.01  # of the largest plan that such a time allows: the size at which the race then ends
_OVER, _UNDER = 0.15, -0.3  # bits by which a plan may miss the work asked for: closer takes more tries
_SMALL_BITS = 4  # regions this small cost more in bookkeeping than in entries, so they are never refused
_LONGEST_STEP = 1e8  # nanoseconds


def peak_bound(graph: Graph) -> Step:
    """Every factor at its largest value: a bound that needs no plan."""
    return Step(METHOD, upper=extremes(graph).upper)


class Search:
    """What has been learnt about one graph. Work is counted in nominal nanoseconds for a pass forward and back."""

    def __init__(self, task: Task, maximised: Bools | None = None) -> None:
        self.task, self.graph, self.allowance, self.maximised = task, task.graph, task.allowance, maximised
        self.best, self.iterations = math.inf, 0
        self.marginals = task.start
        self.recipe: Recipe | None = None  # that won in `grow`
        self.has_left_time = self.is_exact = False
        self.pace = 1.3 * costs.USUAL_UNIT  # seconds for each unit of work, as last measured
        self.memory = task.allowance.memory - 16 * len(self.graph.scopes) - 50 * self.graph.factor_count
        self._order_bytes = 60 * (self.graph.variable_count + self.graph.factor_count)
        self._strengths: Floats | None = None
        self._ordered: dict[Recipe, Ordered | None] = {}
        self._sizes: dict[Recipe, tuple[float, float]] = {}  # the bits and work of the last plan

    @property
    def least_work(self) -> float:
        graph = self.graph
        return 400.0 * (graph.variable_count + graph.factor_count) + 3.0 * float(graph.entry_start[-1])

    def affordable(self, passes: float, share: float = 1.0) -> float:
        """The most work for each of these passes that a share of the time left allows, set-up included."""
        return max(self.allowance.seconds_left(), 0.0) * share / self.pace / (passes + 1)

    def plan(self, recipe: Recipe, work: float, tries: int = 4) -> Pausing[Plan | None]:
        """The recipe's largest plan within about this work, or else a small one. None if that is out of reach."""
        ordered = yield from self._order(recipe)
        if ordered is None:
            return None
        work = min(work, self.memory * 3)
        memory = self.memory / (1 + recipe.manner.is_damped * DAMPING_MEMORY)
        bits, known = self._sizes.get(recipe, (2.0, 30.0 * self.graph.variable_count + 1))
        bits, low, high, found = bits + math.log2(max(work / known, 1e-3)), 0.0, MAX_BITS + 0.5, None
        for attempt in range(tries + 5):
            bits = min(max(bits, 0.0), MAX_BITS)
            plan = yield from make_plan(ordered, bits, recipe.style, memory, self.task.options.i_bound)
            if plan is not None and plan.longest_step > _LONGEST_STEP and bits > _SMALL_BITS:
                plan = None
            excess = 2.0 if plan is None else math.log2((plan.work + 1) / (work + 1))
            if plan is not None and (excess < _OVER or bits < _SMALL_BITS or (not plan.is_split and excess < 4)):
                found, low = plan, bits
                if not plan.is_split or excess > _UNDER or bits == MAX_BITS:
                    break
            else:
                high = bits
            if (found is not None and (attempt + 1 >= tries or high - low < 3.2 / tries**2)) or high == 0:
                break
            bits -= excess + 0.1
            if bits >= high or (bits <= low and found is not None):
                bits = (low + high) / 2
            if found is None and attempt > tries:  # large factors set a floor, which the steps above only creep towards
                bits = min(bits, _SMALL_BITS - 1.0)
        if found is not None:
            self._sizes[recipe] = found.bits, found.work + 1
        return found

    def _order(self, recipe: Recipe) -> Pausing[Ordered | None]:
        graph, key = self.graph, _ordering(recipe)
        if key in self._ordered:
            return self._ordered[key]
        if self._strengths is None:
            self._strengths = yield from influence.strengths(graph)
        uncertainty = np.ones(graph.variable_count)
        if recipe.uncertainty and self.marginals is not None:
            uncertainty = influence.impurities(graph, self.marginals) ** recipe.uncertainty
        order: Ints | None = None
        room = influence.pair_room(graph)
        if recipe.order == "sweep":
            order = yield from influence.sweep_order(graph)
        elif 50 * room > self.memory or 100 * room > self.affordable(0, _ORDERING_SHARE):
            pass
        elif isinstance(recipe.order, str):
            order = yield from orders.greedy_steps(graph, 50.0, memory=self.memory)
        else:
            random = np.random.default_rng(recipe.shuffle)
            noise = random.lognormal(0, _SHUFFLING, len(uncertainty)) if recipe.shuffle else 1.0
            order = yield from influence.weakest_first(
                graph, self._strengths, uncertainty * noise, recipe.order, FILL, recipe.faint
            )
        if order is not None and self.maximised is not None:
            order = order[np.argsort(self.maximised[order], kind="stable")]
        ordered = None if order is None else (yield from in_order(graph, order, self._strengths, uncertainty))
        self._ordered[key] = ordered
        self.memory -= self._order_bytes * (len(self._ordered) > 1)
        return ordered

    def forget_orders(self, but: Recipe | None = None) -> None:
        """All but this recipe's, or else those that went by marginals, which have since improved."""
        for key in [key for key in self._ordered if (key != _ordering(but) if but else key.uncertainty)]:
            del self._ordered[key]
            self.memory += self._order_bytes * bool(self._ordered)

    def begin(self, plan: Plan, manner: Manner = PLAIN) -> Pausing[Relaxation]:
        relaxation = Relaxation(plan, self.task.wants == "factor_beliefs", manner)
        yield from relaxation.start(self.marginals)
        return relaxation

    def tighten(
        self,
        relaxation: Relaxation,
        passes: float,
        tolerance: float = 0.0,
        share: float = 0.0,
        to_beat: float = math.inf,
    ) -> Generator[Step, None, float]:
        """Returns the least bound of up to this many passes.

        It stops once five gain no more than `tolerance`, or than a `share` of the gain since the third, or once it
        has no hope of getting under `to_beat`.
        """
        options, history = self.task.options, [math.inf]
        step = STEP if options.damping is None else 1 - options.damping
        while len(history) <= passes:
            before = self.allowance.seconds_left()
            if relaxation.passes > relaxation.backward_passes:
                yield from as_steps(relaxation.backward(), METHOD)
            bound = yield from as_steps(relaxation.forward(step), METHOD)
            if relaxation.passes > 1 and 0 < (spent := before - self.allowance.seconds_left()) < math.inf:
                self.pace += (spent / (relaxation.plan.work + 1e5) - self.pace) * min(0.5, spent / 0.1)
            history.append(min(history[-1], bound))
            self.iterations += 1
            residual = history[-6] - history[-1] if len(history) > 6 else None
            enough = max(tolerance, share * (history[:4][-1] - history[-1]))
            is_steady = bound - history[-1] <= enough or len(history) > _UNSTEADY_PASSES
            converged = not relaxation.plan.is_split or (is_steady and residual is not None and residual <= enough)
            report = Step(METHOD, upper=bound, iterations=self.iterations, residual=residual, converged=converged)
            if bound <= self.best:
                self.best = bound
                yield report
                yield from as_steps(relaxation.backward(), METHOD)
                self.marginals = relaxation.beliefs.variables
                report = replace(report, beliefs=_kept(relaxation.beliefs))
            yield report
            if converged or (len(history) > 4 and history[-1] - _HOPE * (history[-3] - history[-1]) > to_beat):
                break
        return history[-1]

    def sum_exactly(self, plan: Plan) -> Steps:
        """With nothing split, this is variable elimination."""
        schedule = make_exact_plan(self.graph, plan.ordered.order).schedule(self.task.wants)
        self.allowance.require(schedule.memory, "mini-buckets")
        outcome = yield from as_steps(sum_steps(schedule, self.graph, self.allowance.threads), METHOD)
        value, beliefs = outcome.log_z, outcome.beliefs
        if value == -math.inf:
            raise ZeroProbability
        self.iterations, self.is_exact = self.iterations + 1, True
        yield Step(
            METHOD, value - outcome.margin, value + outcome.margin, value, exact=True, converged=True,
            beliefs=None if beliefs is None else _kept(beliefs), iterations=self.iterations,
        )  # fmt: skip

    def _only_plan(self) -> Steps:
        """With no time to compare plans. Bookkeeping then outweighs small tables, so these are nearly free."""
        ordered = yield from as_steps(self._order(LEAN), METHOD)
        assert ordered is not None
        count = self.graph.variable_count
        entries = min(self.affordable(6) / count / 12, (self.memory / count - 500) / 16)
        style = (SWEEP if entries >= 100 else LEAN).style
        for bits in range(int(math.log2(max(entries, 2))), -1, -1):
            plan = yield from as_steps(make_plan(ordered, bits, style, self.memory), METHOD)
            if plan is not None:
                yield from self.tighten((yield from as_steps(self.begin(plan), METHOD)), math.inf)
                return

    def _has_time_to_move(self, work: float) -> bool:
        """Whether to end the race at plans of this work, and leave the rest of the time to `moving`."""
        largest = self.affordable(_LAST_PASSES)
        return self.allowance.seconds_left() > LONG_SECONDS and 1 < work / (_OPENING * largest) < _GROWTH**2

    def grow(self, may_leave: Callable[[], bool] = lambda: False) -> Steps:
        """Ever larger plans, until one is exact or the time or memory is used up."""
        scores: dict[Recipe, float] = {}
        recipes, work, passes = [SWEEP], 1.5 * self.least_work, 3.0
        if self.least_work > self.affordable(0):
            return
        if self.least_work > self.affordable(2 * _LAST_PASSES):
            yield from self._only_plan()
            return
        largest = opening = 0.0
        while True:
            if last := self.affordable(_LAST_PASSES) < 3 * work * min(len(recipes), 2):
                recipes, work = recipes[:1], max(self.affordable(_LAST_PASSES), work / _GROWTH, 1.5 * self.least_work)
            reached, enough = 0.0, (1 - _RACE_SHARE) * self.allowance.seconds_left()
            for place, recipe in enumerate(recipes):
                if place >= 2 and self.allowance.seconds_left() < enough:
                    recipes = recipes[:place]
                    break
                plan = yield from as_steps(self.plan(recipe, work, 4 if scores else 1), METHOD)
                scores[recipe] = math.inf
                if plan is None:
                    continue
                if not plan.is_split:
                    yield from self.sum_exactly(plan)
                    return
                self.recipe, reached = recipes[0], max(reached, plan.work)
                is_full = len(recipes) == 1 and plan.work < 1.5 * largest
                relaxation = yield from as_steps(self.begin(plan), METHOD)
                scores[recipe] = yield from self.tighten(
                    relaxation, math.inf if last or is_full else passes, share=SETTLED
                )
                del relaxation
                if is_full or (last and self.affordable(_LAST_PASSES / 2) < 2 * plan.work):
                    return
            if reached == 0:
                return
            largest = reached
            if last:  # it settled with time to spare
                work = _GROWTH * self.affordable(_LAST_PASSES / 2)
            elif len(scores) == 1:
                work, passes, opening = 4 * self.least_work + 2e6, _RACE_PASSES, scores[SWEEP]
                recipes = list(RECIPES)
                planning = _PLANS_A_RECIPE * costs.PLANNED_SLOT * len(self.graph.scopes) / self.pace / (passes + 1)
                if work + planning > self.affordable(passes, _TRIAL_SHARE):  # a race of smaller plans would say little
                    recipes, work = [USUAL if self.graph.is_pairwise else DECIDED], self.affordable(_LAST_PASSES)
            else:
                handicap = _HANDICAP * max(opening - self.best, 0.0)
                recipes.sort(key=lambda each: scores[each] + handicap * RECIPES.index(each))
                del recipes[len(recipes) // 3 or 1 :]
                self.recipe, work = recipes[0], _GROWTH * work
                self.forget_orders()
                if len(recipes) == 1 and self._has_time_to_move(reached) and may_leave():
                    self.has_left_time = True
                    return


def _ordering(recipe: Recipe) -> Recipe:
    return recipe._replace(style=USUAL.style, manner=PLAIN)


def _kept(beliefs: Beliefs) -> Callable[[], Beliefs]:
    return lambda: beliefs
