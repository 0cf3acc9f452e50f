"""Independent runs, and what they say together.

Each estimates Z without bias, so their mean does too, weighted by work. A run's averages count by its share of that
mean. Errors come from the spread between runs, and from the spread between families within each.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from cumulant.numerics.kernels import FloatRows, Floats, Singles
from cumulant.sampling.particles import Spread
from cumulant.solving.uncertainty import Moments, Samples, largest_error

COPIES = 12  # of the beliefs, each displaced by a standard error
_FEWEST_RUNS = 4
# Weights are trusted once this many families count, in all and in a typical run. With fewer, a run's estimate is
# usually low and seldom very high, and neither spread shows it.
_FEWEST_FAMILIES, _FEWEST_FAMILIES_A_RUN = 25, 3.0
_UNSEEN = 1.0  # a region that holds this many families' worth of weight may not have been met
_AGREEMENT = 0.15  # between the beliefs of runs with useless weights, within which they are taken to have mixed
_CAUTION = 1.5  # on the errors of such runs, which may all lag behind equilibrium
_LEAST_PRICE = 1e-12
_NORMAL = 2.0  # standard errors in an error, where many families measure it


@dataclass(frozen=True, eq=False)
class Replica:
    """One run, or several merged."""

    log_z: float
    work: float  # by which it counts
    effort: float  # the nominal seconds of its largest run, with the calls around it
    spread: Spread = field(default_factory=Spread)
    slots: Singles | None = None  # the beliefs of the variables, and then perhaps of the factors. None if it died out.
    moments: tuple[float, float] = (0.0, 0.0)  # the mean and variance of the log-weight
    rows: NDArray | None = None  # equally weighted joint states
    # `Path.surprise` of a few states: by its own path before any move, and by each arm's after the moves.
    usual: Floats = field(default_factory=lambda: np.empty(0))
    surprises: dict[object, Floats] = field(default_factory=dict)


def shares_of(replicas: Sequence[Replica]) -> tuple[Floats, float]:
    """Each one's share of the estimate, and the estimate of log Z."""
    works = np.array([each.work for each in replicas])
    logs = np.log(works / works.sum()) + [each.log_z for each in replicas]
    total = float(np.logaddexp.reduce(logs))
    return np.exp(logs - total) if total > -math.inf else np.zeros(len(logs)), total


def merged(replicas: Sequence[Replica]) -> Replica:
    """It keeps the rows of one, drawn by its share."""
    shares, log_z = shares_of(replicas)
    work, effort = sum(each.work for each in replicas), max(each.effort for each in replicas)
    living = [(share, each) for share, each in zip(shares.tolist(), replicas, strict=True) if each.slots is not None]
    if not living:
        return Replica(log_z, work, effort)
    mean = sum(share * each.moments[0] for share, each in living)
    spread = sum(share * (each.moments[1] + (each.moments[0] - mean) ** 2) for share, each in living)
    chosen = replicas[np.random.default_rng(hash(log_z) % 2**63).choice(len(shares), p=shares / shares.sum())]
    return replace(
        chosen, log_z=log_z, work=work, effort=effort, moments=(mean, spread),
        spread=Spread(*(shares**2 @ [each.spread for each in replicas])),
        slots=sum(share * each.slots for share, each in living),  # type: ignore[arg-type]
    )  # fmt: skip


def thinned(replicas: Sequence[Replica], count: int) -> list[Replica]:
    """At most `count`, by merging the smallest."""
    kept = list(replicas)
    while len(kept) > count:
        kept.sort(key=lambda each: each.work)
        kept[:2] = [merged(kept[:2])]
    return kept


class Summary:
    """Of at least one replica that lived. An error is infinite where it is unknown."""

    def __init__(self, replicas: Sequence[Replica], states: int) -> None:
        self.runs = replicas
        shares, self.log_z = shares_of(replicas)
        works = np.array([each.work for each in replicas])
        self.work, works = float(works.sum()), works / works.sum()
        concentrations, variances, least = np.array([each.spread for each in replicas]).T
        self.families = 1 / float(shares**2 @ concentrations)
        is_even = self.families >= _FEWEST_FAMILIES and works @ concentrations * _FEWEST_FAMILIES_A_RUN <= 1
        self.is_trusted = bool(is_even and len(replicas) >= _FEWEST_RUNS)
        self._student = float(stdtrit(max(1 / (works @ works) - 1, 1), 0.975))
        between = float(((shares - works) ** 2).sum() / max(1 - works @ works, 0.1))
        within = float(works**2 @ variances)
        self.error = max(self._student * math.sqrt(between), _NORMAL * math.sqrt(within))
        self.error = -math.log1p(-min(self.error, 0.9)) if self.is_trusted else math.inf
        # The work that would bring the variance of log Z down to 1.
        self.price = self.work * max((between + within) / 2, within, float(works**2 @ least))
        is_living = np.array([each.slots is not None for each in replicas])
        self.replicas = [each for each in replicas if each.slots is not None]
        self.shares = (shares if is_even else works)[is_living]
        self.shares /= self.shares.sum()
        self._states, self._mixing = states, self._displacements()
        self.beliefs, *copies = self.slots(states)
        self.belief_spread = largest_error(self.beliefs, copies) or 0.0
        self.belief_error = max(self.belief_spread, _UNSEEN / self.families * self.is_trusted)
        if not self.is_trusted:
            between_runs = self.belief_error / _CAUTION / math.sqrt(self.shares @ self.shares)
            if len(self.replicas) < _FEWEST_RUNS or between_runs > _AGREEMENT:
                self.belief_error = math.inf

    def by_precision(self, replicas: Sequence[Replica]) -> list[Replica]:
        """Replicas of this path, with their work in a unit that those of other paths share."""
        return [replace(each, work=each.work / max(self.price, _LEAST_PRICE)) for each in replicas]

    def _displacements(self) -> FloatRows:
        """Combinations of the replicas that are as large as the mean's error: the wild bootstrap (Wu, 1986)."""
        shares = self.shares
        signs = np.random.default_rng(len(shares)).choice([-1.0, 1.0], (COPIES, len(shares)))
        sizes = shares / np.sqrt(np.maximum(1 - shares, 0.1)) * (1 if self.is_trusted else _CAUTION)
        signs *= sizes * math.sqrt(self._student / _NORMAL)
        return signs - np.outer(signs.sum(axis=1), shares)

    def slots(self, size: int | None = None, widening: float = 1.0, copies: bool = True) -> NDArray:
        """The first beliefs, and then their displaced copies, as rows."""
        table = np.stack([each.slots[:size] for each in self.replicas if each.slots is not None])
        mixing = np.vstack([self.shares, self.shares + widening * self._mixing][: 1 + copies])
        return np.clip(mixing.astype(np.float32) @ table, 0, 1)

    def moments(self, is_known: bool) -> Moments:
        means, variances = np.array([each.moments for each in self.replicas]).T
        mean = float(self.shares @ means)
        variances = variances + (means - mean) ** 2
        values = [mean, float(self.shares @ variances)]
        sizes = self.shares**2 / np.maximum(1 - self.shares, 0.1) if self.is_trusted else self.shares
        errors = [
            self._student * math.sqrt(sizes @ (own - value) ** 2) if is_known else None
            for own, value in zip((means, variances), values, strict=True)
        ]
        return Moments(mean, errors[0], values[1], errors[1])

    def samples(self) -> Samples:
        """Of a summary whose replicas all have their rows."""
        rows = [each.rows for each in self.replicas if each.rows is not None]
        counts = np.array([len(own) for own in rows])
        owners = np.repeat(np.arange(len(rows), dtype=np.int32), counts)
        return Samples(np.concatenate(rows), (self.shares / counts)[owners], owners)
