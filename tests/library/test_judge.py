import pytest

from cumulant.auto.judge import Judge
from cumulant.solving.steps import Step


def verdict(*steps):
    judge = Judge()
    judge.review(Step("mini_bucket", upper=14.0, beliefs=lambda: "mini_bucket"))
    last = judge.review(Step("directed", lower=10.0, beliefs=lambda: "directed"))
    for step in steps:
        last = judge.review(step)
    return last


def sampled(estimate, error, belief_error=None, method="monte_carlo", iterations=1):
    errors = {"error": error, "belief_error": belief_error}
    return Step(method, estimate=estimate, beliefs=lambda: method, iterations=iterations, **errors)


def bethe(estimate):
    return Step("bethe", estimate=estimate, converged=True, beliefs=lambda: "bethe")


def test_bounds_alone_give_no_estimate():
    assert verdict().best_estimate is None


def test_an_estimate_that_nothing_measured_has_no_error():
    last = verdict(bethe(11.0))
    assert last.best_estimate == (11.0, None, "bethe")
    assert (last.beliefs(), last.belief_error, last.belief_source) == ("bethe", None, "bethe")


def test_the_least_measured_error_wins():
    last = verdict(sampled(10.5, 0.05, 0.02), sampled(10.52, 0.001, 0.1, "lattice"), bethe(10.5))
    assert last.best_estimate == (10.52, 0.001, "lattice")
    assert (last.beliefs(), last.belief_error) == ("monte_carlo", 0.02)


@pytest.mark.parametrize(("estimate", "beliefs"), [(10.6, "bethe"), (13.0, "directed")])
def test_unmeasured_beliefs_are_trusted_only_if_their_estimate_agrees_with_samples(estimate, beliefs):
    assert verdict(bethe(estimate), Step("monte_carlo", estimate=10.5, error=0.05)).beliefs() == beliefs


def test_measurements_that_disagree_widen_the_error():
    assert verdict(sampled(11.0, 0.1), sampled(12.0, 0.01, method="lattice")).best_estimate == (12.0, 1.0, "lattice")


def test_an_estimate_outside_the_bracket_is_off_by_at_least_its_distance():
    assert verdict(sampled(9.0, 0.25)).best_estimate == (10.0, 1.25, "monte_carlo")


def test_a_method_that_begins_again_keeps_its_better_result():
    last = verdict(sampled(10.5, 0.05, 0.01, iterations=100), sampled(11.0, 0.9, 0.2))
    assert (last.best_estimate.value, last.belief_error) == (10.5, 0.01)


def test_beliefs_lose_their_small_error_when_their_log_z_is_refuted():
    assert verdict(sampled(12.0, 0.01, 0.001)).belief_error == 0.001
    assert verdict(sampled(9.8, 0.01, 0.001)).belief_error == pytest.approx(0.201)
    assert verdict(sampled(12.0, 0.001, 0.001, "boundary"), sampled(13.0, 0.1, 0.02)).belief_error > 0.5
