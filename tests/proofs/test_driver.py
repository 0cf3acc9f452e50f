"""The bracket's arithmetic, and the loop that keeps the best bounds and says why it stopped."""

import itertools
import math
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, strategies

from cumulant import Bracket, Budget, Control
from cumulant.errors import BoundsCrossed
from cumulant.numerics import ragged
from cumulant.solving import pausing
from cumulant.solving.driver import Driver
from cumulant.solving.steps import Step

numbers = strategies.floats(-1e300, 1e300)


def stream(*steps):
    yield from steps


@given(numbers, numbers)
def test_sums_and_differences_round_outwards(one, other):
    total, difference = Bracket(one, one) + Bracket(other, other), Bracket(one, one) - Bracket(other, other)
    assert total.lower <= Fraction(one) + Fraction(other) <= total.upper
    assert difference.lower <= Fraction(one) - Fraction(other) <= difference.upper


def test_a_sum_is_exact_only_if_both_terms_are():
    exact = Bracket(1, 1, 1, exact=True)
    assert (exact + exact).exact and not (exact - Bracket(0, 1)).exact


@pytest.mark.parametrize("step", [Step("m", lower=3), Step("m", upper=0), *(
    Step("m", **{field: math.nan}) for field in ("lower", "upper", "estimate")
)])  # fmt: skip
def test_crossed_bounds_and_nans_are_never_reported(step):
    with pytest.raises(BoundsCrossed):
        Driver().solve(stream(Step("m", 1, 2), step))


def test_the_best_bounds_are_kept_and_the_estimate_stays_between_them():
    seen = []
    driver = Driver(control=Control(on_progress=seen.append))
    solution = driver.solve(stream(Step("a", 1, 9), Step("a", 0, 5), Step("b"), Step("b", estimate=7, converged=True)))
    assert (solution.bracket, solution.stop) == (Bracket(1, 5, 5), "converged")
    assert [progress.log_z.upper for progress in seen] == [9, 5, 5]
    runs = [(run.method, run.gives, run.value) for run in driver.diagnostics().runs]
    assert runs == [("a", "lower", 1), ("a", "upper", 5), ("b", "estimate", 7)]


def test_an_estimate_never_replaces_an_exact_answer():
    exact = Step("exact", 2, 2.5, 2.25, exact=True, beliefs=lambda: "exact")
    solution = Driver().solve(stream(exact, Step("bethe", estimate=2.4, beliefs=lambda: "guess")))
    assert (solution.bracket.estimate, solution.beliefs(), solution.exact_beliefs) == (2.25, "exact", True)


def test_an_exact_log_z_does_not_make_another_methods_beliefs_exact():
    solution = Driver().solve(stream(Step("bethe", beliefs=lambda: "guess"), Step("exact", 2, 2, 2, exact=True)))
    assert solution.bracket.exact and not solution.exact_beliefs


@pytest.mark.parametrize(
    ("limits", "stop", "width"),
    [
        ({"budget": Budget(gap=0.3)}, "gap", 0.25),
        ({"control": Control(cancelled=lambda: True)}, "cancelled", 1),
        ({"control": Control(spent=11)}, "time", 1),
    ],
)
def test_an_endless_solver_is_stopped_and_closed(limits, stop, width):
    steps = (Step("m", 0, 0.5**count) for count in itertools.count())
    solution = Driver(**limits).solve(steps)
    assert (solution.stop, solution.bracket.width, next(steps, None)) == (stop, width, None)


def test_what_an_interrupted_run_proved_counts_only_for_the_same_number():
    driver = Driver(control=Control(known=Bracket(1, 2)))
    assert driver.solve(stream(Step("m", 0, 1.5))).bracket == Bracket(1, 1.5)
    assert driver.solve(stream(Step("m", 7, 8)), headline=False).bracket == Bracket(7, 8)


def test_short_pieces_of_work_add_up_to_a_step(monkeypatch):
    ticks = itertools.count()
    clock = SimpleNamespace(perf_counter=lambda: next(ticks) * pausing.BARE_STEP_SECONDS / 10)
    monkeypatch.setattr(pausing, "time", clock)
    monkeypatch.setattr(pausing._thread, "due", 0.0, raising=False)
    assert 5 < sum(len([*pausing.as_steps(stream(None))]) for _ in range(100)) < 15


@pytest.mark.parametrize("lengths", [[2], [8], [9], [1, 3], [0, 4]])
def test_rows_are_reduced_alike_whatever_their_lengths(lengths):
    start = ragged.starts(lengths * 1001)
    values = np.random.default_rng(0).normal(size=start[-1])
    sums = [row.sum() for row in np.split(values, start[1:-1])]
    assert ragged.reduce_rows(np.add, values, start) == pytest.approx(sums)
