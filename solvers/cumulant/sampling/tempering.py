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
from cumulant.sampling.particles import Pen, Population, Weights
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing

_MOST_STAGES = 32  # at whose ends lengths are measured and particles resampled: each costs some calls
_FEWEST_SWEEPS = 8
_WEIGHT_VARIANCE = 0.7  # aimed at: less buys mixing that the lengths do not show, and more buys particles
_HOPELESS_VARIANCE = 25.0  # at which one family would be left. The particles say more as independent chains.
_EVEN_SHARE = 0.1  # of the sweeps that stay where they were, in case a stage only seemed short
_STEEP = 50.0  # nats a variable, past which adding up a score's changes loses too many digits


class Tempering:
    def __init__(self, name: str, moves: Moves) -> None:
        self.name, self._hard, self._moves = name, moves, moves.softened()
        self._is_soft = self._moves is not moves
        self.least_work = WIDTH * (_FEWEST_SWEEPS * moves.seconds + moves.score_seconds)
        self._knots = np.linspace(0, 1, _MOST_STAGES + 1)  # β at equal lengths
        self._length = math.inf
        self._measured: list[tuple[Floats, Floats]] = []  # β, and the length up to it
        self._excesses: list[float] = []  # of particles for each effective family, over 1
        self._slowness = 1.0  # how many times more sweeps the families ask for than the lengths do
        self._everyone = np.arange(moves.graph.variable_count, dtype=np.int32)

    def start_from(self, marginals: Floats) -> None:
        self._hard, self._moves = (moves.with_base(np.log(marginals)) for moves in (self._hard, self._moves))

    def run(self, work: float, random: np.random.Generator, pen: Pen) -> Pausing[Population]:
        moves, (sweeps, blocks) = self._moves, self._shape(work, pen)
        betas = np.interp(np.linspace(0, _MOST_STAGES, sweeps + 1), np.arange(_MOST_STAGES + 1), self._knots)
        stages = int(min(_MOST_STAGES, sweeps // 2, 4 + work / (10 * costs.SAMPLING_STAGE)))
        cuts, x = np.linspace(0, sweeps, stages + 1).astype(int), pen.blocks(blocks)
        x.fill(0)
        yield from moves.sweep(x, betas[:1], random)
        scores, weights, lengths = (yield from moves.scores(x)), Weights(blocks * WIDTH, moves.log_base_sum), [0.0]
        is_steep = np.abs(scores).max() > _STEEP * x.shape[1]
        is_hopeless = blocks == 1 and self._length**2 > _HOPELESS_VARIANCE * sweeps
        for begin, end in itertools.pairwise(cuts):
            if not is_hopeless and (parents := weights.resample(random)) is not None:
                yield from particles.copy(x, self._everyone, parents, x)
                scores = scores[parents]
            changes = yield from moves.sweep(x, betas[begin + 1 : end + 1], random)
            gains = (betas[end] - betas[begin]) * scores + (betas[end] - betas[begin + 1 : end + 1]) @ changes
            weights.logs += gains
            scores = (yield from moves.scores(x)) if is_steep else scores + changes.sum(axis=0)
            lengths.append(lengths[-1] + math.sqrt(gains.var() * (end - begin)))
        if self._is_soft:
            weights.logs += (yield from self._hard.scores(x)) - scores
        self._measured.append((betas[cuts], np.array(lengths)))
        spent = blocks * WIDTH * (sweeps * moves.seconds + moves.score_seconds) + stages * costs.SAMPLING_STAGE
        survivors, population = weights.finish(random, pen, spent, keeps_all=is_hopeless)
        self._excesses.append(population.particles * population.concentration - 1 if blocks > 1 else 0.0)
        yield from particles.copy(x, self._everyone, survivors, population.x)
        return population

    def _shape(self, work: float, pen: Pen) -> tuple[int, int]:
        """The sweeps and the blocks. Both grow with the work, so that no slow mode stays hidden for ever."""
        total = max(work / (WIDTH * self._moves.seconds), _FEWEST_SWEEPS)
        wanted = max(self._slowness * self._length**2 / _WEIGHT_VARIANCE, math.sqrt(total), _FEWEST_SWEEPS)
        blocks = min(max(round(total / wanted), 1), pen.most_blocks)
        return int(total / blocks), blocks

    def learn(self) -> None:
        if excess := max(self._excesses):
            self._slowness = max(self._slowness * min(max(excess / (2 * _WEIGHT_VARIANCE), 0.5), 4) ** 0.5, 1)
        self._excesses.clear()
        even = np.linspace(0, 1, _MOST_STAGES + 1)
        measured, self._measured = sorted(self._measured, key=lambda each: each[1][-1]), []
        for betas, lengths in measured:
            if not 0 < lengths[-1] < math.inf:
                self._length = min(self._length, lengths[-1])
                continue
            memory = 0.5 if lengths[-1] > self._length / 2 else _EVEN_SHARE
            # Within a stage the old schedule knows better than a straight line does.
            places = np.interp(betas, self._knots, even)
            shares = memory * even + (1 - memory) * np.interp(even, places, lengths / lengths[-1])
            self._knots = np.interp(even, shares, self._knots)
            self._knots[-1] = 1.0
            self._length = (self._length + lengths[-1]) / 2 if memory == 0.5 else lengths[-1]

    def surprise(self, x: SingleBlocks) -> Pausing[Floats]:
        return self._hard.scores(x)
