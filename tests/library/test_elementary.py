import numpy as np

from cumulant.numerics.elementary import exp, log
from cumulant.numerics.rounding import EPSILON


def test_exp_is_right_to_a_few_roundings():
    for x in np.random.default_rng(0).uniform(-1, 1, 2000) * np.geomspace(1e-3, 700, 2000):
        assert abs(exp(x) / np.exp(x) - 1) <= (2 + abs(x)) * EPSILON
    assert [exp(x) for x in (0.0, -710.0, -np.inf, np.nan)] == [1, 0, 0, 0]


def test_log_is_right_to_a_few_roundings():
    for x in np.exp(np.random.default_rng(0).uniform(-1, 1, 2000) * np.geomspace(1e-3, 700, 2000)):
        assert abs(log(x) - np.log(x)) <= 3 * EPSILON * abs(np.log(x))
