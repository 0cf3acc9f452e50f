"""Annealed importance sampling (Neal, 2001) with resampling: β rises from 0 to 1, with a sweep at each value.

    log weight = Σ_t (β_t − β_{t−1}) · score(x_{t−1})

With T sweeps its variance is at least L² / T, where L is the path's thermodynamic length, slow mixing included (Sivak
and Crooks, 2012). Equal lengths for all sweeps reach that. Each run measures the lengths for the next, so that its own
schedule is fixed in advance and its estimate of Z unbiased (Syed, Bouchard-Côté, Chern and Doucet, 2024).
"""

import itertools
import math

import numpy as np

from cumulant.numerics.kernels import Floats, SingleBlocks
from cumulant.numerics.wide import WIDTH
from cumulant.sampling import particles
from cumulant.sampling.moves import Moves
from cumulant.sampling.particles import Weights
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing

_MOST_STAGES = 32  # at whose ends lengths are measured and particles resampled
_CALLS_SHARE = 0.1  # of the work, for the calls around the stages
FEWEST_SWEEPS = 8
_WEIGHT_VARIANCE = 0.7  # aimed at: less buys mixing that the lengths do not show, and more buys particles
_HOPELESS_VARIANCE = 25.0  # at which one family would be left. The particles then say more as independent chains.
_MEMORY, _SHORT_MEMORY = 0.5, 0.1  # the old schedule's share of the new one: as a rule, and when it was far off
_STEEP = 50.0  # nats a variable, past which adding up a score's changes loses too many digits


class Schedule:
    """From the base of `hard` to the graph."""

    def __init__(self, hard: Moves, soft: Moves) -> None:
        self._hard, self._soft = hard, soft
        self._knots = np.linspace(0, 1, _MOST_STAGES + 1)  # β at equal lengths
        self.length = math.inf
        self._slowness = 1.0  # how many times more sweeps the families ask for than the lengths do
        self._measured: list[tuple[float, float, Floats, Floats]] = []

    def shape(self, work: float, most_blocks: int) -> tuple[int, int]:
        """The sweeps and the blocks. Both grow with the work, so that no slow mode stays hidden for ever."""
        total = max(work / (WIDTH * self._soft.seconds), FEWEST_SWEEPS)
        wanted = max(self._slowness * self.length**2 / _WEIGHT_VARIANCE, math.sqrt(total), FEWEST_SWEEPS)
        blocks = min(max(round(total / wanted), 1), most_blocks)
        return int(total / blocks), blocks

    def is_hopeless(self, sweeps: int) -> bool:
        return self.length**2 > _HOPELESS_VARIANCE * sweeps

    def anneal(
        self, x: SingleBlocks, sweeps: int, random: np.random.Generator
    ) -> Pausing[tuple[Weights, float, float]]:
        """Fills x. Returns its weights, and the nominal seconds of its sweeps and of its calls."""
        moves, count, everyone = self._soft, len(x) * WIDTH, np.arange(x.shape[1], dtype=np.int32)
        work = count * ((sweeps + 1) * moves.seconds + moves.score_seconds)
        betas = np.interp(np.linspace(0, _MOST_STAGES, sweeps + 1), np.arange(_MOST_STAGES + 1), self._knots)
        stages = int(min(_MOST_STAGES, sweeps // 2, 3 + _CALLS_SHARE * work / costs.SAMPLING_STAGE))
        cuts, lengths, variance = np.linspace(0, sweeps, stages + 1).astype(int), [0.0], 0.0
        x.fill(0)
        yield from moves.sweep(x, betas[:1], random)
        scores, weights = (yield from moves.scores(x)), Weights(count, moves.log_base_sum)
        is_steep = np.abs(scores).max() > _STEEP * x.shape[1]
        for begin, end in itertools.pairwise(cuts):
            if not self.is_hopeless(sweeps) and (parents := weights.resample(random)) is not None:
                yield from particles.copy(x, everyone, parents, x)
                scores = scores[parents]
            changes = yield from moves.sweep(x, betas[begin + 1 : end + 1], random)
            gains = (betas[end] - betas[begin]) * scores + (betas[end] - betas[begin + 1 : end + 1]) @ changes
            weights.logs += gains
            scores = (yield from moves.scores(x)) if is_steep else scores + changes.sum(axis=0)
            variance += (own := float(gains.var()))
            lengths.append(lengths[-1] + math.sqrt(own * (end - begin)))
        weights.least_variance = variance / count
        excess = count * weights.spread(weights.shares()[0]).variance if len(x) > 1 else 0.0
        self._measured.append((lengths[-1], excess, betas[cuts], np.array(lengths)))
        if moves is not self._hard:
            weights.logs += (yield from self._hard.scores(x)) - scores
        return weights, work, 2 * (stages + 2) * costs.SAMPLING_STAGE

    def learn(self) -> None:
        even = np.linspace(0, 1, _MOST_STAGES + 1)
        measured, self._measured = sorted(self._measured, key=lambda each: each[:2]), []
        for length, excess, betas, lengths in measured:
            if excess:
                self._slowness = max(self._slowness * min(max(excess / (2 * _WEIGHT_VARIANCE), 0.5), 4) ** 0.5, 1)
            is_near = length > self.length / 2
            self.length = (self.length + length) / 2 if is_near else length
            if 0 < length < math.inf:
                # Within a stage the old schedule knows better than a straight line does.
                shares = np.interp(even, np.interp(betas, self._knots, even), lengths / length)
                memory = _MEMORY if is_near else _SHORT_MEMORY
                self._knots = np.interp(even, memory * even + (1 - memory) * shares, self._knots)
                self._knots[-1] = 1.0
