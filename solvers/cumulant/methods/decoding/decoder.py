"""One question to a code: exactly by its minimal trellis, or by a beam over its checks as they were posted."""

import heapq
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cumulant.errors import ZeroProbability
from cumulant.methods.decoding import beam
from cumulant.methods.decoding.code import DECIDED, WEIGHTED, Code
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import Bools, FloatRows, Longs
from cumulant.solving.pausing import Pausing


class Decoded(NamedTuple):
    lower: float
    upper: float
    estimate: float
    beliefs: FloatRows  # of every bit; NaN where they were not worked out


class _Shot(NamedTuple):
    decided: Bools
    logs: FloatRows  # of the weighted bits' probabilities
    sides: Longs  # of the trellis's rows
    constant: float
    magnitude: float
    beliefs: FloatRows


class Decoder:
    def __init__(self, code: Code) -> None:
        self.code, self._weighted = code, np.flatnonzero(code.roles == WEIGHTED)
        self._is_decided = code.roles == DECIDED
        self._is_bare = np.bincount(code.shortest.edges.rows, minlength=code.shortest.size) == 0
        self._observable_start = ragged.starts(np.bincount(code.observables.edges.rows, minlength=len(code.observed)))

    def _shot(self, logs: FloatRows) -> _Shot:
        is_on, peaks = logs[:, 1] > logs[:, 0], np.maximum(logs[:, 0], logs[:, 1])
        decided, own = is_on[self._is_decided], logs[self._weighted]
        sides = self.code.shortest.sides(decided)
        if sides[self._is_bare].any() or peaks.min(initial=0) == -np.inf:
            raise ZeroProbability
        peaks[self._weighted] = sums = np.logaddexp(own[:, 0], own[:, 1])
        beliefs = np.full(logs.shape, 0.5)
        beliefs[self._weighted] = beliefs[self.code.observed] = np.nan
        beliefs[self._is_decided, 0], beliefs[self._is_decided, 1] = ~decided, decided
        constant, magnitude = float(peaks.sum()) + self.code.log_coins, float(np.abs(peaks).sum()) + len(peaks)
        return _Shot(decided, own - sums[:, None], sides, constant, magnitude, beliefs)

    def exactly(self, logs: FloatRows, wanted: Bools) -> Pausing[Decoded | None]:
        """With the beliefs of the `wanted` bits. None if the weights' range is too wide."""
        code, shot, with_masses = self.code, self._shot(logs), bool(wanted[self._weighted].any())
        total = yield from code.trellis.sum(np.exp(shot.logs), np.eye(2)[shot.sides], with_masses)
        if not total.is_exact:
            return None
        if with_masses:
            shot.beliefs[self._weighted] = (yield from code.trellis.marginals(total))[0]
        sides, start = code.observables.sides(shot.decided), self._observable_start
        for k in np.flatnonzero(wanted[code.observed]).tolist():
            signs = np.ones(len(self._weighted))
            signs[code.observables.edges.columns[start[k] : start[k + 1]]] = -1
            mean = (1 - 2 * sides[k]) * np.clip((yield from code.trellis.expectation(total, signs)), -1, 1)
            shot.beliefs[code.observed[k]] = (1 + mean) / 2, (1 - mean) / 2
        value = shot.constant + (total.lower + total.upper) / 2
        margin = rounding.margin(shot.magnitude, value, 64)
        return Decoded(shot.constant + total.lower - margin, shot.constant + total.upper + margin, value, shot.beliefs)

    def seconds(self, wanted: Bools) -> float:
        """For `exactly`."""
        trellis = self.code.trellis
        passes = int(wanted[self.code.observed].sum())
        return trellis.seconds(bool(wanted[self._weighted].any())) + trellis.seconds(False) * passes

    def roughly(self, logs: FloatRows, width: int) -> Decoded | None:
        """With the observables' beliefs. None if no state was left. `frontier` must not be None."""
        code, shot, frontier = self.code, self._shot(logs), self.frontier
        assert frontier is not None
        is_flipped = shot.logs[:, 1] > shot.logs[:, 0]  # so that every column is likelier off
        checks, observables = (
            (rows.sides(shot.decided) + np.bincount(rows.edges.rows[is_flipped[rows.edges.columns]], None, rows.size))
            % 2
            for rows in (code.checks, code.observables)
        )
        odds, room, found = (
            np.exp(-np.abs(shot.logs[:, 1] - shot.logs[:, 0]))[code.order],
            beam.room_for(width),
            np.empty(2),
        )
        if not (size := beam.search(frontier, room, odds, checks, width, found)):
            return None
        for k, bit in enumerate(code.observed[: self._tracked].tolist()):
            is_on = room.keys[:size, k // 64] >> k % 64 & 1 ^ observables[k]
            shot.beliefs[bit] = (masses := np.bincount(is_on, room.values[:size, beam.MASS], 2)) / masses.sum()
        lower, upper = shot.constant + float(shot.logs.max(axis=1).sum()) + np.array([found[0], np.logaddexp(*found)])
        margin = rounding.margin(
            shot.magnitude, abs(lower) + abs(upper), 16 * len(odds)
        ) + rounding.EPSILON * 16 * width * len(odds)
        return Decoded(float(lower - margin), float(upper + margin), float(lower), shot.beliefs)

    @cached_property
    def _tracked(self) -> int:
        """The observables that the beam's states have bits for."""
        return min(len(self.code.observed), beam.BITS // 4)

    @cached_property
    def frontier(self) -> beam.Frontier | None:
        """None if too many checks are open at once."""
        code, rank = self.code, np.argsort(self.code.order).astype(np.int32)
        (rows, columns, _), count = code.checks.edges, code.checks.size
        start, members = ragged.group_by(rank[columns], len(rank))
        rows, columns = rows[members], rank[columns][members]
        first, last, bits = np.full(count, len(rank)), np.full(count, -1), np.zeros(count, np.int32)
        np.minimum.at(first, rows, columns)
        np.maximum.at(last, rows, columns)
        free = [(-1, bit) for bit in range(self._tracked, beam.BITS)]  # by the column after which each is
        for row in np.argsort(first, kind="stable")[: (last >= 0).sum()].tolist():
            after, bits[row] = heapq.heapreplace(free, (last[row], free[0][1]))
            if after >= first[row]:
                return None
        tracked = code.observables.edges.only(code.observables.edges.rows < self._tracked)
        masks, every = np.zeros((len(rank), 2), np.int64), np.append(bits[rows], tracked.rows).astype(np.int64)
        np.bitwise_or.at(masks, (np.append(columns, rank[tracked.columns]), every // 64), 1 << every % 64)
        is_first, is_last = ((columns == each[rows]).astype(np.int32) for each in (first, last))
        return beam.Frontier(start, rows, bits[rows], is_first, is_last, masks)

    def can_estimate(self, wanted: Bools) -> bool:
        """Whether `roughly` gives the beliefs of all these bits."""
        untracked = np.append(self._weighted, self.code.observed[self._tracked :])
        return self.frontier is not None and not wanted[untracked].any()
