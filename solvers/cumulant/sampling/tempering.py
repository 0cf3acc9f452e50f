"""Annealing from uniform states, or from a start in each known mode.

The components q_k of a mixture share out every state, as r_k = π_k q_k / Σ π q. So Z = Σ_k Σ_x r_k(x) w(x), and each
term has a run of its own, from q_k. That path is short, and crosses no barrier between modes.
"""

import math

import numpy as np

from cumulant.numerics.kernels import FloatRows, Floats, SingleBlocks
from cumulant.numerics.wide import WIDTH
from cumulant.sampling import particles
from cumulant.sampling.modes import Mixture
from cumulant.sampling.moves import Moves
from cumulant.sampling.particles import Pen, Population, Spread
from cumulant.sampling.schedule import FEWEST_SWEEPS, Schedule
from cumulant.solving.pausing import Pausing

_LEAST_SHARE = 0.7  # of an even share of the work, for a light mode: with too few sweeps any mode looks light
_RESOLVED = 4.0  # the variance of log-weights up to which a run shows what its mode weighs
_NEGLIGIBLE = 10.0  # nats below the rest, from which a mode gets no more runs


class Tempering:
    def __init__(self, name: str, moves: Moves, mixture: Mixture | None = None) -> None:
        self.name, self._moves, soft = name, moves, moves.softened()
        self._mixture = mixture
        pairs = [(moves, soft)]
        if mixture is not None:
            based = [moves.with_base(np.log(own)) for own in mixture.marginals]
            pairs = [(hard, hard if soft is moves else soft.with_base(hard.base)) for hard in based]
        self._schedules = [Schedule(*pair) for pair in pairs]
        self._shares = np.ones(1) if mixture is None else mixture.shares  # of Z. A mode with none has no runs.
        self._measured: list[FloatRows] = []  # each mode's log Z, and its weights' variance
        self._runs, self._unresolved = 0, 0.0

    @property
    def least_work(self) -> float:
        one = WIDTH * ((FEWEST_SWEEPS + 1) * self._moves.seconds + self._moves.score_seconds)
        return one * np.count_nonzero(self._shares)

    def run(self, work: float, random: np.random.Generator, pen: Pen) -> Pausing[Population]:
        modes = np.flatnonzero(self._shares)
        portions = np.maximum(self._shares[modes], _LEAST_SHARE / len(modes))
        most_blocks, schedules = max(pen.most_blocks // len(modes), 1), [self._schedules[mode] for mode in modes]
        shapes = [
            own.shape(each, most_blocks) for own, each in zip(schedules, work * portions / portions.sum(), strict=True)
        ]
        ends = np.cumsum([blocks for _, blocks in shapes])
        x, spent, parts = pen.blocks(ends[-1]), np.zeros(2), []
        for index, (schedule, (sweeps, blocks)) in enumerate(zip(schedules, shapes, strict=True)):
            own = x[ends[index] - blocks : ends[index]]
            weights, *cost = yield from schedule.anneal(own, sweeps, random)
            if self._mixture is not None and len(modes) > 1:
                logs = np.log(self._shares[modes, None]) + (yield from self._mixture.logs(self._moves, own, modes))
                weights.logs += logs[index] - np.logaddexp.reduce(logs)
            shares, log_z = weights.shares()
            spread = weights.spread(shares)
            if schedule.is_hopeless(sweeps) and log_z > -math.inf:
                shares, spread = weights.even_shares(), spread._replace(concentration=1.0, variance=1.0)
            parts.append((shares, log_z, spread))
            spent += cost
        log_zs, spreads = np.array([part[1] for part in parts]), np.array([part[2] for part in parts])
        self._measured.append(np.stack([log_zs, spreads[:, 2] * WIDTH * np.diff(ends, prepend=0)]))
        if (log_z := float(np.logaddexp.reduce(log_zs))) == -math.inf:
            return Population(x[:0], log_z, Spread(*spreads.mean(axis=0)), *spent)
        masses = np.exp(log_zs - log_z)
        spread = Spread(*masses**2 @ spreads)
        shares = np.concatenate([mass * part[0] for mass, part in zip(masses, parts, strict=True)])
        survivors = particles.survivors(shares, spread.concentration, random)
        population = Population(
            pen.blocks(len(survivors) // WIDTH, 1), log_z, spread, spent[0], spent[1], spread.concentration == 1
        )
        yield from particles.copy(x, np.arange(x.shape[1], dtype=np.int32), survivors, population.x)
        return population

    def learn(self) -> None:
        modes, measured, self._measured = np.flatnonzero(self._shares), self._measured, []
        for mode in modes:
            self._schedules[mode].learn()
        self._runs += 1
        log_zs, variances = np.max(measured, axis=0)
        if len(modes) > 1 and log_zs.max() > -math.inf:
            log_zs -= np.logaddexp.reduce(log_zs)
            # A run's log Z is usually short by half its weights' variance.
            is_kept = (log_zs + variances > -_NEGLIGIBLE) | (self._runs < 3) | (log_zs == -math.inf)
            self._unresolved = float(
                np.exp(np.minimum(log_zs + variances / 2, 0)) @ (is_kept & (variances > _RESOLVED))
            )
            self._shares = self._shares.copy()
            self._shares[modes] = is_kept * (self._shares[modes] + np.exp(log_zs) + 1e-9) / 2

    def unseen(self, families: float) -> float:
        """What the modes may weigh whose runs are still too short."""
        return self._unresolved

    def surprise(self, x: SingleBlocks) -> Pausing[Floats]:
        scores = yield from self._moves.scores(x)
        if self._mixture is None:
            return scores
        logs = yield from self._mixture.logs(self._moves, x, np.arange(len(self._shares)))
        return scores - logs.max(axis=0)
