"""Climbing a likelihood that has several local maxima, as it does once variables are hidden."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Protocol, TypeVar

import numpy as np

from cumulant.learning.counting import Data
from cumulant.numerics.kernels import Bools, Floats
from cumulant.solving.driver import Driver
from cumulant.solving.journal import key_of
from cumulant.solving.lbfgs import Work
from cumulant.solving.steps import Allowance

_STARTS = 12  # more find a higher maximum more often, and take as much longer
_SEARCH_SHARE = 0.5  # of the time, after which no new start is begun
_ROUGH, _FINE = 1e-6, 1e-9  # nats a row that a step is expected to gain: enough to rank the starts, and to finish
_ROUGH_STEPS, _FINE_STEPS = 150, 3000
_BETTER = 1e-6  # nats a row by which another start must win, as it may give the hidden states other meanings
_RARELY = 0.3  # a variable that is observed in a smaller share of the rows counts as hidden


class Peak(Protocol):
    @property
    def position(self) -> Floats: ...
    @property
    def height(self) -> float: ...


P = TypeVar("P", bound=Peak)
Climb = Callable[[Floats, float, int], Work[P]]  # from a start, to a tolerance or for so many steps


class Saved:
    """A job's best parameters, from which the run that takes it over goes on."""

    def __init__(self, method: str, data: Data, driver: Driver, **settings: Floats | float) -> None:
        self._driver, self._journal = driver, driver.control.journal
        self._key = key_of(f"fit.{method}", data._asdict(), settings) if self._journal.keeps else ""

    def or_else(self, start: Floats) -> Floats:
        record = self._journal.load(self._key)
        return start if record is None else np.array(record["position"])

    def update(self, position: Floats) -> None:
        if self._journal.due(self._key):
            self._journal.save(self._key, {"position": position}, self._driver.elapsed())


def hidden(data: Data) -> Bools:
    return (data.partial < 0).sum(axis=0) > (1 - _RARELY) * data.rows


def highest(climb: Climb[P], first: Floats, others: Iterable[Floats], allowance: Allowance) -> Work[P]:
    """Each start is climbed roughly, and then the first and the best of the others to the top."""
    kept, rivals = (1 - _SEARCH_SHARE) * allowance.seconds_left(), []
    own = yield from climb(first, _ROUGH, _ROUGH_STEPS)
    for start in islice(others, _STARTS - 1):
        if allowance.seconds_left() < kept:
            break
        rivals.append((yield from climb(start, _ROUGH, _ROUGH_STEPS)))
    rival = max(rivals, key=lambda peak: peak.height, default=own)
    if rival.height > own.height + _BETTER:
        rival = yield from climb(rival.position, _FINE, _FINE_STEPS)
    own = yield from climb(own.position, _FINE, _FINE_STEPS)
    return rival if rival.height > own.height + _BETTER else own


def random_generator() -> np.random.Generator:
    """The same request gets the same starts."""
    return np.random.default_rng(0)
