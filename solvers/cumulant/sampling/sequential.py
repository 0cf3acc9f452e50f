"""Particles that draw one variable after another, led by a guide (Lindsten, Helske and Vihola, 2018).

A guide writes log w(x) = constant + Σ_v T_v(x_v, the variables before v), with each exp T_v near a conditional.

    x_v ∝ exp T_v        weight *= Σ exp T_v

Resampling makes the variances of the steps add, where in plain importance sampling they multiply. Nothing has to mix,
so strong couplings and hard constraints cost no more than weak ones.
"""

import itertools
import math

import numpy as np

from cumulant.numerics.kernels import Floats, Longs, SingleBlocks
from cumulant.numerics.wide import WIDTH
from cumulant.sampling import particles, table_kernels, terms
from cumulant.sampling.particles import STEP_SECONDS, Pen, Population, Weights
from cumulant.sampling.table_kernels import Conditionals
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing

_FEWEST_STAGES = 4
_TAIL = 0.1  # the share of the weight in a tail that has only just been reached
_STAGES_A_RESAMPLING = 3  # more catch the weights before they are very uneven, and cost calls


class Sequential:
    """If it `is_bounded`, no step can raise a weight."""

    def __init__(self, name: str, guide: Conditionals, constant: float, is_bounded: bool = False) -> None:
        self._factors = np.zeros(len(guide.order) * is_bounded)  # each step's, summed over a block of every run
        self._sampled = self._drawn = 0  # the particles in those sums, and in all
        self._measured: list[tuple[int, int, Floats]] = []
        self.name, self._guide, self._constant, self._room = name, guide, constant, terms.rooms_for(guide)
        self._seconds = terms.pass_seconds(guide) + costs.COPIED_STATE * len(guide.order) + costs.SETTLED_PARTICLE
        self.least_work = WIDTH * self._seconds
        size = len(guide.order)
        step_of_slot = np.repeat(np.arange(size), np.diff(guide.terms.scope_start[guide.term_start]))
        last_use = np.full(size, -1)
        last_use[guide.terms.scopes] = step_of_slot
        self._last_use = last_use[guide.order]  # by step
        self._stages = 4 * _FEWEST_STAGES

    def run(self, work: float, random: np.random.Generator, pen: Pen) -> Pausing[Population]:
        """Resampling copies only the variables that later steps read. The others are traced back at the end."""
        order, blocks = self._guide.order, min(max(round(work / self.least_work), 1), pen.most_blocks)
        x, weights = pen.blocks(blocks), Weights(blocks * WIDTH, self._constant)
        stages = min(self._stages, len(order), _FEWEST_STAGES + int(work / costs.SAMPLING_STAGE))
        live, reached, history = np.empty(0, np.int64), 0, []
        factors = np.zeros(len(self._factors))
        cuts = np.linspace(0, len(order), stages + 1).astype(int).tolist()
        for begin, end in itertools.pairwise(cuts):
            if (parents := weights.resample(random)) is not None:
                steps, reached = np.concatenate([live, np.arange(reached, begin)]), begin
                is_live = self._last_use[steps] >= begin
                live = steps[is_live]
                history.append((order[steps[~is_live]], parents))
                yield from particles.copy(x, order[live], parents, x)
            yield from self._extend(x, begin, end, weights.logs, particles.counter(random), factors)
            if weights.is_extinct:
                break
        self._measured.append((stages if weights.is_extinct else len(history), blocks * WIDTH, factors))
        shares, log_z = weights.shares()
        spread = weights.spread(shares)
        survivors = particles.survivors(shares, spread.concentration, random)
        spent = blocks * self.least_work + stages * costs.WEIGHED_PARTICLE * len(shares)
        population = Population(
            pen.blocks(len(survivors) // WIDTH, 1), log_z, spread, spent, stages * costs.SAMPLING_STAGE
        )
        rest: Longs = np.concatenate([live, np.arange(reached, len(order))])
        yield from particles.copy(x, order[rest], survivors, population.x)
        for variables, parents in reversed(history):
            survivors = parents[survivors]
            yield from particles.copy(x, variables, survivors, population.x)
        return population

    def _extend(
        self, x: SingleBlocks, begin: int, end: int, logs: Floats, counter: int | None, factors: Floats
    ) -> Pausing[None]:
        """Without a counter the states are given."""
        blocks = math.ceil(STEP_SECONDS * x.shape[1] / (self.least_work * (end - begin)))
        for block in range(0, len(x), blocks):
            own, own_logs = x[block : block + blocks].ravel(), logs[block * WIDTH : (block + blocks) * WIDTH]
            start = (counter or 0) + block * x.shape[1]
            table_kernels.extend(
                self._guide,
                begin,
                end,
                start,
                counter is None,
                own,
                own_logs,
                factors[: 0 if block else None],
                self._room(),
            )
            yield

    def learn(self) -> None:
        resamplings, counts, factors = zip(*self._measured, strict=True)
        self._stages = _FEWEST_STAGES + max(_STAGES_A_RESAMPLING * max(resamplings), self._stages // 2)
        self._sampled, self._drawn = self._sampled + WIDTH * len(counts), self._drawn + sum(counts)
        self._factors, self._measured = self._factors + sum(factors), []

    def unseen(self, families: float) -> float:
        """Where a step keeps the share m of the weight, one particle that lost none would count 1 / m times.

        In a cold model m can be tiny for all the particles alike, so that their weights look even.
        And where it takes ρ particles to make a family, it takes about ρ families to show the weights' tail.
        """
        kept = np.clip(self._factors / max(self._sampled, 1), 1e-30, 1)
        return float((1 / kept - 1).sum()) / max(self._drawn, 1) + _TAIL * self._drawn / families**2

    def surprise(self, x: SingleBlocks) -> Pausing[Floats]:
        logs = np.zeros(len(x) * WIDTH)
        yield from self._extend(x, 0, x.shape[1], logs, None, np.empty(0))
        return logs
