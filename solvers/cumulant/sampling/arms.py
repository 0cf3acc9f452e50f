"""Paths as rivals: each one's runs, and how far the others bear it out.

A path that misses a mode cannot tell. Its estimate is low, and its error small. Another path shows that in two ways: by
a higher estimate, and long before that by states that surprise the first path far more than any of its own do.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cumulant.sampling.particles import Path
from cumulant.sampling.replicas import Replica, Summary, thinned
from cumulant.solving.uncertainty import deviation

_SMALLEST_KEPT = 1 / 6  # of the latest run's work. Smaller ones have heavier tails, and are little of the total.
_MOST_REPLICAS = 24
STRAY = 5.0  # standard deviations above a path's usual surprise
_MOST_MISSED = 0.3  # of the weight, past which a path's errors are unknown
_CHANCE_EXCESS = 5.0  # nats. By Markov's inequality an estimate is this far above log Z once in 150 times at most.
_ERROR_SCALE, _BELIEF_ERROR_SCALE = 0.1, 0.04  # errors that are equally bad
_EXTINCTION = 100.0  # about how many times dearer a path is than its weights say, if all its runs have died out
_OUT_OF_REACH = 30.0  # horizons. If every path costs more, plain chains lead: they may still agree on the beliefs.
_ALLY, _FEWEST_ALLIED_RUNS = 3.0, 8  # times the best error; and runs, with fewer of which a price is too noisy
_GREED = 3  # an arm's share of the work is the leader's cost over its own, to this power
_LEAST_SHARE, _WITNESS_SHARE = 0.015, 0.12  # of the leader's work, for any arm, and for the first beside a narrow one
_PILOT_ROUNDS, _PILOT_SHARE = 4, 0.2
_FEW_FAMILIES = 3  # with which a start in each mode already outweighs a path that may have missed one
_CHANCE_LAG = 2.0  # nats below the highest estimate, that say nothing against a path
_DISAGREEMENT = 1.2  # times the sum of two errors


@dataclass(eq=False)
class Arm:
    path: Path
    is_narrow: bool = False  # it starts from a guess that may leave out modes
    has_modes: bool = False  # it has a start in each of several
    key: object = field(default_factory=object)  # which, unlike the arm, a replica may hold on to
    work: float = 0.0
    rounds: int = 0
    replicas: list[Replica] = field(default_factory=list)
    summary: Summary | None = None
    ceiling: float = math.inf  # of its own states' surprises

    def add(self, replicas: Sequence[Replica], states: int) -> None:
        self.work, self.rounds = self.work + sum(each.effort for each in replicas), self.rounds + 1
        kept = [each for each in self.replicas if each.work >= _SMALLEST_KEPT * replicas[0].work]
        self.replicas = thinned([*kept, *replicas], _MOST_REPLICAS)
        if any(each.slots is not None for each in self.replicas):
            self.summary = Summary(self.replicas, states)
            usual = np.concatenate([each.usual for each in self.replicas])
            self.ceiling = max(usual.mean() + STRAY * usual.std(), usual.max() + usual.std()) + 1


class Verdict(NamedTuple):
    """An arm's errors, widened by what the others show."""

    arm: Arm
    summary: Summary
    error: float
    belief_error: float
    missed: float  # the weight that it is known to lack, over its Z


class Contest:
    """The first arm starts from uniform states, and stays. `horizon` is the seconds that one thread will have."""

    def __init__(self, wants_beliefs: bool, horizon: float) -> None:
        self._wants_beliefs, self.horizon = wants_beliefs, horizon
        self.arms: list[Arm] = []
        self.verdicts: list[Verdict] = []
        self.costs: dict[Arm, float] = {}  # the work that would bring its errors down to their scales
        self.leader: Verdict | None = None  # of least cost
        self.work = 0.0
        self.is_explored = False  # a quench has looked for modes that annealing passes by

    def add(self, arm: Arm) -> None:
        """Of the earlier arms of its kind, only the best stays."""
        earlier = [each for each in self.arms if each.path.name == arm.path.name]
        earlier.sort(key=lambda each: self.costs.get(each, math.inf))
        self.arms = [*(each for each in self.arms if each not in earlier[1:]), arm]

    def judge(self, lower: float) -> None:
        """`lower` is a proved bound on log Z."""
        heard = [(arm, arm.summary) for arm in self.arms if arm.summary is not None]
        found = [_verdict(arm, summary, heard, lower) for arm, summary in heard]
        self.verdicts = [each._replace(belief_error=_reconciled(each, found)) for each in found]
        weighed = [arm.rounds >= _PILOT_ROUNDS for arm in self.arms if arm.has_modes]
        if not self.is_explored or (weighed and not any(weighed)):
            # A guide that is not narrow sums over whole regions at once, so no barrier hides a mode from it.
            self.verdicts = [
                each._replace(error=math.inf, belief_error=math.inf) if self._can_miss_modes(each.arm) else each
                for each in self.verdicts
            ]
        highest = max((summary.log_z for _, summary in heard), default=0.0)
        self.costs = {each.arm: self._cost(each, highest) for each in self.verdicts}
        for arm in self.arms:
            if arm.summary is None and arm.replicas:  # longer runs may yet live
                last = arm.replicas[-1]
                self.costs[arm] = _EXTINCTION * max(last.spread.least_variance, 1) * last.work / _ERROR_SCALE**2
        self.leader = min(self.verdicts, key=lambda each: (self.costs[each.arm], -each.summary.log_z), default=None)

    def _can_miss_modes(self, arm: Arm) -> bool:
        return arm.is_narrow or arm is self.arms[0]

    def _cost(self, verdict: Verdict, highest: float) -> float:
        arm, summary = verdict.arm, verdict.summary
        if not summary.is_trusted:
            if arm.is_narrow and verdict.missed == math.inf:
                return math.inf
            # A run's log Z is usually short by half its variance.
            price = max(summary.price, 2 * (highest - summary.log_z - _CHANCE_LAG) * arm.replicas[-1].work)
            cost = price * (2 / _ERROR_SCALE) ** 2 * (1 + self._wants_beliefs) + 1e-12
            is_fallback = self._wants_beliefs and arm is self.arms[0]
            return min(cost, _OUT_OF_REACH * self.horizon) if is_fallback else cost
        blindness = min(arm.work * arm.path.unseen(summary.families) / _ERROR_SCALE, _OUT_OF_REACH * self.horizon / 2)
        cost = (
            summary.price * (2 / _ERROR_SCALE) ** 2
            + blindness
            + self.work * (verdict.missed / _ERROR_SCALE) ** 2
            + 1e-12
        )
        return cost + self._wants_beliefs * summary.work * (summary.belief_spread / _BELIEF_ERROR_SCALE) ** 2

    @property
    def need_of_beliefs(self) -> float:
        if self.leader is None or not 0 < self.leader.summary.error < math.inf:
            return 1.0
        return self.leader.summary.belief_spread / _BELIEF_ERROR_SCALE / (self.leader.summary.error / _ERROR_SCALE)

    def pooled(self, best: Verdict) -> Verdict:
        """With the replicas of the other arms that have a good share of its precision, and miss nothing."""
        allies = [
            each
            for each in self.verdicts
            if each.error < _ALLY * best.error and len(each.summary.runs) >= _FEWEST_ALLIED_RUNS
            if each.error - each.summary.error < best.error / _ALLY
        ]
        if len(allies) < 2 or best.arm not in [each.arm for each in allies]:
            return best
        runs = [run for each in allies for run in each.summary.by_precision(each.summary.runs)]
        summary, extra = Summary(runs, len(best.summary.beliefs)), best.error - best.summary.error
        widening = max(extra, best.belief_error - best.summary.belief_error)
        return Verdict(best.arm, summary, summary.error + extra, summary.belief_error + widening, best.missed)

    def next_arm(self) -> Arm:
        """The one that is furthest behind its share of the work."""
        best = math.inf if self.leader is None else self.costs[self.leader.arm]
        shares = dict.fromkeys(self.arms, 1.0)
        if self.leader is not None and best < math.inf:
            shares = {
                arm: max(min(best / self.costs.get(arm, math.inf), 1) ** _GREED, _LEAST_SHARE) for arm in self.arms
            }
        if any(arm.is_narrow and shares[arm] > _WITNESS_SHARE for arm in self.arms):
            shares[self.arms[0]] = max(shares[self.arms[0]], _WITNESS_SHARE)
        # A newcomer first learns its schedule.
        pilots = [arm for arm in self.arms[1:] if arm.rounds < _PILOT_ROUNDS and arm.work < _PILOT_SHARE * self.work]
        return min(reversed(pilots or self.arms), key=lambda arm: arm.work / shares[arm])


def _verdict(arm: Arm, own: Summary, heard: list[tuple[Arm, Summary]], lower: float) -> Verdict:
    missed = max(_missed(arm, own, summary) for _, summary in heard)
    if arm.is_narrow and not any(not other.is_narrow and len(its.replicas) > 1 for other, its in heard):
        missed = math.inf
    floor = max(lower, *(other.log_z - min(_DISAGREEMENT * other.error, _CHANCE_EXCESS) for _, other in heard))
    if floor > own.log_z + _DISAGREEMENT * own.error:
        missed = max(missed, *(other.log_z - own.log_z for _, other in heard), 2 * (lower - own.log_z))
    for other, its in heard:
        if (
            other.has_modes
            and not its.is_trusted
            and its.families > _FEW_FAMILIES
            and its.log_z > own.log_z + own.error
        ):
            missed = max(missed, (its.log_z - own.log_z) * (arm.is_narrow or arm is heard[0][0]))
    missed = missed if missed <= _MOST_MISSED else math.inf
    extra = missed + (unseen if (unseen := arm.path.unseen(own.families)) <= _MOST_MISSED else math.inf)
    return Verdict(arm, own, own.error + extra, own.belief_error + extra, missed)


def _missed(arm: Arm, own: Summary, witness: Summary) -> float:
    """The weight that the witness has found beyond the arm's reach, over the arm's Z."""
    seen = [each.surprises.get(arm.key, np.empty(0)) for each in witness.replicas]
    shares = witness.shares * [len(own) > 0 for own in seen]
    strays = (
        shares @ [np.count_nonzero(own > arm.ceiling) / max(len(own), 1) for own in seen] / max(shares.sum(), 1e-300)
    )
    if arm.is_narrow and not witness.is_trusted:  # nobody knows what its states weigh
        return float(strays)
    return float(strays * math.exp(min(witness.log_z - own.log_z, _CHANCE_EXCESS)))


def _reconciled(verdict: Verdict, others: Sequence[Verdict]) -> float:
    error = verdict.belief_error
    for other in others:
        distance = deviation(verdict.summary.beliefs, other.summary.beliefs)
        if other.summary.is_trusted and distance > _DISAGREEMENT * (verdict.belief_error + other.belief_error):
            error = max(error, distance - other.belief_error)
    return error
