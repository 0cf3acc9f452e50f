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
from cumulant.sampling.replicas import Replica, Summary, merged
from cumulant.solving.uncertainty import deviation

_SMALLEST_KEPT = 1 / 6  # of the latest run's work. Smaller ones have heavier tails, and are little of the total.
_MOST_REPLICAS = 24
_STRAY = 5.0  # standard deviations above a path's usual surprise
_MOST_MISSED = 0.3  # of the weight, past which a path's errors are unknown
_CHANCE_EXCESS = 5.0  # nats. By Markov's inequality an estimate is this far above log Z once in 150 times at most.
_DISAGREEMENT = 1.2  # times the sum of two errors


@dataclass(eq=False)
class Arm:
    path: Path
    is_narrow: bool = False  # it starts from a guess that may leave out modes
    work: float = 0.0
    replicas: list[Replica] = field(default_factory=list)
    summary: Summary | None = None
    ceiling: float = math.inf  # of its own states' surprises

    def add(self, replicas: Sequence[Replica], states: int) -> None:
        self.work += sum(each.work for each in replicas)
        kept = [each for each in self.replicas if each.effort >= _SMALLEST_KEPT * replicas[0].effort]
        self.replicas = [*kept, *replicas]
        while len(self.replicas) > _MOST_REPLICAS:
            self.replicas.sort(key=lambda each: each.work)
            self.replicas[:2] = [merged(self.replicas[:2])]
        if any(each.slots is not None for each in self.replicas):
            self.summary = Summary(self.replicas, states)
            usual = np.concatenate([each.usual for each in self.replicas])
            self.ceiling = max(usual.mean() + _STRAY * usual.std(), usual.max() + usual.std()) + 1


class Verdict(NamedTuple):
    """An arm's errors, widened by what the others show."""

    arm: Arm
    summary: Summary
    error: float
    belief_error: float


def verdicts(arms: Sequence[Arm], lower: float) -> list[Verdict]:
    """`lower` is a proved bound on log Z."""
    heard = [(arm, arm.summary) for arm in arms if arm.summary is not None]
    found = []
    for arm, own in heard:
        missed = max(_missed(arm, own, summary) for _, summary in heard)
        if arm.is_narrow and not any(not other.is_narrow and len(its.replicas) > 1 for other, its in heard):
            missed = math.inf
        floor = max(lower, *(other.log_z - min(_DISAGREEMENT * other.error, _CHANCE_EXCESS) for _, other in heard))
        if floor > own.log_z + _DISAGREEMENT * own.error:
            missed = max(missed, *(other.log_z - own.log_z for _, other in heard), 2 * (lower - own.log_z))
        missed = missed if missed <= _MOST_MISSED else math.inf
        found.append(Verdict(arm, own, own.error + missed, own.belief_error + missed))
    return [each._replace(belief_error=_reconciled(each, found)) for each in found]


def _missed(arm: Arm, own: Summary, witness: Summary) -> float:
    """The weight that the witness has found beyond the arm's reach, over the arm's Z."""
    name = arm.path.name
    seen = [
        (share, each.surprises[name])
        for share, each in zip(witness.shares, witness.replicas, strict=True)
        if name in each.surprises
    ]
    strays = (
        sum(share * np.mean(values > arm.ceiling) for share, values in seen) / sum(share for share, _ in seen)
        if seen
        else 0.0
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
