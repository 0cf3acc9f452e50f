"""Couplings that are B Bᵀ between variables, for a B of few columns."""

from typing import NamedTuple

import numpy as np

from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, Floats
from cumulant.solving.pausing import Pausing
from cumulant.structure.pair_matrix import PairMatrix

_MOST_RANK = 9  # a lattice in more dimensions is out of reach even at the weakest couplings
_FAINT = 0.01  # of the largest eigenvalue: a smaller one is taken for an error in the unknown blocks
_ROUNDS, _TRIAL_ROUNDS = 200, 5
_LEAST_EXPLAINED = 0.9  # of the couplings' squares, after the trial


class LowRank(NamedTuple):
    """log w(x) is within `slack` of constant + fields · x + |Bᵀx|² / 2."""

    loadings: FloatRows  # B
    fields: Floats
    slack: float


def low_rank(form: PairMatrix, graph: Graph, random: np.random.Generator) -> Pausing[LowRank | None]:
    """Factor analysis: subspace iteration, with each variable's own block filled in from the last B."""
    couplings, variable = form.couplings, ragged.row_of(graph.state_start)
    basis, loadings = random.normal(size=(len(couplings), _MOST_RANK + 3)), np.zeros((len(couplings), 0))
    squares, earlier = float(np.vdot(couplings, couplings)), np.zeros(len(couplings))
    for turn in range(_ROUNDS):
        basis = np.linalg.qr(basis)[0]
        own = np.add.reduceat(loadings[:, :, None] * basis[:, None, :], graph.state_start[:-1])
        image = couplings @ basis + np.einsum("sr,srk->sk", loadings, own[variable])
        values, vectors = np.linalg.eigh(basis.T @ image)
        kept = values > _FAINT * np.abs(values).max()
        loadings, basis = basis @ vectors[:, kept] * np.sqrt(values[kept]), image
        if turn == _TRIAL_ROUNDS and (
            kept.sum() > _MOST_RANK or (values[kept] ** 2).sum() <= _LEAST_EXPLAINED * squares
        ):
            return None
        lengths = (loadings**2).sum(axis=1)
        if turn > _TRIAL_ROUNDS and np.abs(lengths - earlier).max() <= 1e-14 * lengths.max():
            break
        earlier = lengths
        yield
    slack = 0.0  # each pair of variables at its worst
    for begin, end in zip(graph.state_start[:-2].tolist(), graph.state_start[1:-1].tolist(), strict=True):
        missed = np.abs(couplings[begin:end, end:] - loadings[begin:end] @ loadings[end:].T).max(axis=0)
        slack += float(np.maximum.reduceat(missed, graph.state_start[variable[end] : -1] - end).sum())
        yield
    return LowRank(loadings, form.fields - lengths / 2, slack)
