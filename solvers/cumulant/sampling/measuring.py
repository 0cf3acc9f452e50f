"""The end of a run: moves at β = 1, and the averages over them."""

import math

import numpy as np
from numpy.typing import NDArray

from cumulant.model import slots
from cumulant.numerics.kernels import Floats, SingleBlocks
from cumulant.numerics.wide import WIDTH
from cumulant.sampling import particles, table_kernels, terms
from cumulant.sampling.moves import NO_TALLY, Moves
from cumulant.sampling.particles import STEP_SECONDS, Population
from cumulant.sampling.replicas import Replica
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing
from cumulant.solving.steps import Wants

_SHARE = {"log_z": 0.1, "beliefs": 0.4, "factor_beliefs": 0.6}  # of the work that drew the particles
_CHAINS_SHARE = 1.5  # the same, where only the beliefs can be had
_LEAST_NEED = 0.3  # of that share, where the beliefs are far ahead of log Z
_MOST_ROUNDS = 64  # of sweeps, each ending with a count or some rows
_ROW_SHARE = 0.1  # of the work, for copying out rows that nobody has asked for yet
_STAGES_A_RUN = 12  # that the calls to summarise and judge it are worth
_RELABELLINGS = 4  # in a run, where they are accepted


class Measurer:
    """A variable's belief is the mean of p(x_v | the rest), which has less variance than its frequency has.

    If the factors' beliefs are wanted, all are frequencies, so that they agree with each other.
    """

    def __init__(self, moves: Moves, wants: Wants, rows: int, most_rows: int) -> None:
        """A run keeps `rows` states if it can, and up to `most_rows` if that is cheap."""
        graph = moves.graph
        self._moves, self._share, self._rows = moves, _SHARE[wants], (rows, most_rows)
        self._has_factors, self._is_wanted = wants == "factor_beliefs", wants != "log_z" or rows > 0
        self._slot_start = slots.table_start(graph) if self._has_factors else graph.state_start.copy()
        self._terms = terms.all_terms(graph) if self._has_factors else moves.unary_terms
        self._count_seconds = costs.COUNTED_TERM * len(self._terms.offset)
        self._kind = np.min_scalar_type(graph.states.max())
        self._seen: list[tuple[bool, bool]] = []
        self._need = 1.0
        self._is_frozen = self._relabels = False

    def measure(self, population: Population, random: np.random.Generator) -> Pausing[Replica]:
        moves, x, work = self._moves, population.x, self._share * self._need * population.work
        if population.are_chains and self._is_wanted:
            work = _CHAINS_SHARE * population.work
        if not self._is_wanted:
            x = x[: math.ceil(work / (WIDTH * (moves.seconds + moves.score_seconds)))]
        count, first = len(x) * WIDTH, x[0].copy()
        sweeps, rounds, rows = self._plan(count, work)
        is_counted = self._has_factors or not sweeps
        tally, kept = np.zeros(self._slot_start[-1]), list[NDArray]()
        scores, sums, relabelled = (yield from moves.scores(x)), np.zeros(3), 0
        centre, spent = float(scores.mean()), count * (moves.score_seconds + sweeps * rounds * moves.seconds)
        for index in range(rounds):
            if index == 0 or (self._relabels and index % -(-rounds // _RELABELLINGS) == 0):
                blocks = len(x) if self._relabels else particles.audited(len(x))
                relabelled += yield from moves.relabel(x[:blocks], scores[: blocks * WIDTH], random)
                spent += blocks * WIDTH * moves.score_seconds
            seen = scores[None]
            if sweeps:
                changes = yield from moves.sweep(x, np.ones(sweeps), random, NO_TALLY if is_counted else tally)
                seen = scores + np.cumsum(changes, axis=0)
                scores = seen[-1]
            seen = (seen - centre).ravel()
            sums += np.array([len(seen), seen.sum(), seen @ seen])
            if is_counted:
                yield from self._count(x, tally)
            if (due := min(-(-rows * (index + 1) // rounds) - sum(len(own) for own in kept), count)) > 0:
                evenly = ((np.arange(due) + random.random()) * (count / due)).astype(np.int64) % count
                kept.append(x[evenly // WIDTH, :, evenly % WIDTH].astype(self._kind))
        self._seen.append((sweeps > 0 and np.array_equal(first, x[0]), relabelled > 0))
        beliefs = tally / (count * rounds) if is_counted else moves.marginals(tally / (count * rounds * sweeps))
        mean = sums[1] / sums[0]
        spent += population.work + rounds * count * self._count_seconds * is_counted
        effort = spent + population.calls + (rounds + _STAGES_A_RUN) * costs.SAMPLING_STAGE
        moments = moves.constant + centre + mean, max(sums[2] / sums[0] - mean**2, 0.0)
        found = beliefs.astype(np.float32), moments, np.concatenate(kept)
        return Replica(population.log_z, spent, effort, population.spread, *found)

    def _plan(self, count: int, work: float) -> tuple[int, int, int]:
        """The sweeps in each round, the rounds, and the rows to keep."""
        cheap = _ROW_SHARE * work / (costs.COPIED_STATE * self._moves.graph.variable_count)
        rows = int(max(self._rows[0], min(max(cheap, WIDTH), self._rows[1]), 1))
        sweeps = 0 if self._is_frozen else int(work / (count * self._moves.seconds) + 0.5)
        rounds = max(math.ceil(rows / count), _RELABELLINGS * self._relabels)
        if self._has_factors:
            rounds = max(int(work / (count * max(2 * self._count_seconds, self._moves.seconds))), 1)
            sweeps -= min(int(rounds * self._count_seconds / self._moves.seconds), sweeps // 2)
        rounds = max(min(rounds, sweeps, _MOST_ROUNDS, int(work / costs.SAMPLING_STAGE / 2)), 1)
        return sweeps // rounds, rounds, rows

    def _count(self, x: SingleBlocks, tally: Floats) -> Pausing[None]:
        blocks, index = math.ceil(STEP_SECONDS / (WIDTH * self._count_seconds)), np.empty(WIDTH, np.int32)
        for block in range(0, len(x), blocks):
            table_kernels.count(
                self._terms, self._slot_start, x.shape[1], x[block : block + blocks].ravel(), tally, index
            )
            yield

    def learn(self, need: float) -> None:
        """Which moves are worth making. `need` is how much worse the beliefs' error is than that of log Z."""
        self._need = min(max(need, _LEAST_NEED), 1.0)
        is_frozen, relabels = (any(seen[k] for seen in self._seen) for k in range(2))
        # A graph with one likely state also stands still, but there the conditionals are what shows the others.
        self._is_frozen |= bool(is_frozen and self._moves.graph.has_zeros)
        self._relabels |= bool(relabels)
        self._seen.clear()
