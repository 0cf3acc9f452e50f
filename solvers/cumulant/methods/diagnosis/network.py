"""A question to a two-layer noisy-OR network. An absent effect is a product, and so joins the causes' priors."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.exact.trellis.trellis import Edges
from cumulant.model.conditioning import Lowered
from cumulant.model.graph import Beliefs
from cumulant.model.typed import NOISY_OR
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import FloatRows, Floats, Longs


class Effects(NamedTuple):
    """Effect f is absent with probability exp(-`leaks[f]`) Π (1 - strength) over its edges whose causes are on."""

    edges: Edges  # by effect
    leaks: Floats

    @property
    def start(self) -> Longs:
        return ragged.starts(np.bincount(self.edges.rows, minlength=len(self.leaks)))

    @property
    def drops(self) -> Floats:
        """-log(1 - strength)"""
        with np.errstate(divide="ignore"):
            return -np.log1p(-self.edges.strengths)

    @property
    def is_impossible(self) -> bool:
        """Whether one of them has neither a leak nor a cause."""
        return bool((np.diff(self.start) + self.leaks == 0).any())

    @property
    def ends(self) -> FloatRows:
        """The chance of being present, if no cause has made it so and if one has."""
        return np.stack([-np.expm1(-self.leaks), np.ones(len(self.leaks))], axis=1)


@dataclass(frozen=True, eq=False)
class Network:
    """Z = exp(`constant`) P(every `present` effect is present), with the causes independent."""

    logs: FloatRows  # of each cause's probabilities of off and on
    present: Effects
    unobserved: Effects
    constant: float
    causes: NDArray  # among the undecided variables
    leaves: NDArray  # the unobserved effects, likewise
    magnitude: float
    roundings: int

    @classmethod
    def of(cls, lowered: Lowered) -> "Network | None":
        typed, visible, graph = lowered.source.typed, lowered.visible, lowered.visible.graph
        typed = typed and typed.with_noisy_ors()
        if (
            typed is None
            or graph.factor_count
            or not graph.is_binary
            or typed.power != 1
            or (typed.types != NOISY_OR).any()
        ):
            return None
        child, logs = typed.last, graph.unary.reshape(-1, 2).copy()
        is_open, is_on = visible.counts > 1, visible.lowest == 1
        leaves, is_present = visible.number[child[is_open[child]]], ~is_open[child] & is_on[child]
        if (np.bincount(typed.scopes)[child[is_open[child]]] > 1).any() or (logs[leaves, 0] != logs[leaves, 1]).any():
            return None
        # A factor's numbers are its leak's and its parents', so they lie one place on from its scope.
        slots = np.delete(np.arange(len(typed.scopes)), typed.scope_start[1:] - 1)
        owner, parents, drops = ragged.row_of(typed.scope_start)[slots], typed.scopes[slots], typed.numbers[slots + 1]
        is_edge = is_open[parents] & (drops < 0)
        leaks = -typed.numbers[typed.number_start[:-1]] - np.bincount(
            owner, np.where(is_on[parents], drops, 0), len(typed)
        )
        is_absent = ~is_open[child] & ~is_on[child]
        folded = is_edge & is_absent[owner]
        logs[:, 1] += np.bincount(visible.number[parents[folded]], drops[folded], len(logs))
        causes = np.delete(np.arange(len(logs)), leaves)
        number, sums = np.zeros(len(logs) + 1, np.int32), np.logaddexp(logs[causes, 0], logs[causes, 1])
        number[causes] = np.arange(len(causes))

        def effects(chosen: NDArray) -> Effects:
            kept, rows = is_edge & chosen[owner], np.cumsum(chosen, dtype=np.int32) - 1
            edges = Edges(rows[owner[kept]], number[visible.number[parents[kept]]], typed.posted[slots[kept] + 1])
            return Effects(edges, leaks[chosen] + 0.0)

        terms = np.concatenate([[graph.constant], sums, logs[leaves, 0], -leaks[is_absent]])
        roundings = 64 + int((~is_open[child]).sum() + typed.arity.max())
        return cls(
            logs[causes] - sums[:, None], effects(is_present), effects(is_open[child]), float(terms.sum()), causes,
            leaves, graph.magnitude + float(np.abs(terms).sum()), roundings,
        )  # fmt: skip

    def margin(self, value: float) -> float:
        return rounding.margin(self.magnitude, value, self.roundings)

    def absent_if_independent(self, on: Floats) -> Floats:
        """Each unobserved effect's chance of being absent, if the causes were independent with these marginals."""
        (rows, columns, strengths), leaks = self.unobserved
        with np.errstate(divide="ignore"):
            return np.exp(np.bincount(rows, np.log1p(-on[columns] * strengths), len(leaks)) - leaks)

    def beliefs(self, causes: FloatRows, absent: Floats) -> Beliefs:
        result = np.empty((len(self.causes) + len(self.leaves), 2))
        result[self.causes], result[self.leaves] = causes, np.stack([absent, 1 - absent], axis=1).clip(0, 1)
        return Beliefs(result.ravel())
