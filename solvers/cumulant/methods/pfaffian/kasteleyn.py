"""Sums over perfect matchings as Pfaffians (Kasteleyn, 1961).

Orient the edges so that an odd number run along each face. On the plane every matching then has the same sign in the
Pfaffian. On a torus the sign is the same within each of four homology classes. Reversing the edges across either of two
cuts negates half of the classes, so a Hadamard transform of four Pfaffians gives each class's sum.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import hadamard

from cumulant.methods.pfaffian.skew import Pfaffian, Skew
from cumulant.numerics.kernels import Bools, Floats
from cumulant.numerics.rounding import EPSILON
from cumulant.solving.pausing import Pausing
from cumulant.structure.embedding import forest_flow, spanning_forest


class Matchings(NamedTuple):
    """A weighted graph whose nodes 2k and 2k + 1 are joined. Its first edges are those that have an orientation."""

    rows: NDArray
    columns: NDArray
    weights: Floats
    orientations: list[Bools]  # of each Pfaffian: the edges that run from column to row
    first_class_only: bool  # count only the matchings in the class of the pairs

    def jittered(self, size: float, random: np.random.Generator) -> "Matchings":
        """With the oriented edges' weights moved at random. The log of the sum moves by up to `size`, and rounding."""
        weights, count = self.weights.copy(), len(self.orientations[0])
        weights[:count] *= 1 + (size / count + 2 * EPSILON) * random.random(count)
        return self._replace(weights=weights)

    def entries(self, orientation: Bools) -> Floats:
        return np.where(np.pad(orientation, (0, len(self.weights) - len(orientation))), -self.weights, self.weights)


class Total(NamedTuple):
    log: float
    taken: Floats  # the probability of each edge
    defect: float  # how far these are from covering each node once, or move with the rounding
    pfaffians: list[Pfaffian]


def orientations(vertex: NDArray, face: NDArray, extra: NDArray) -> list[Bools]:
    """From each dart's vertex and face. With the `extra` of each face, an odd number of its darts will run forward."""
    left, right, count = face[::2], face[1::2], len(extra)
    tree = spanning_forest(left, right, count, np.arange(len(left)))

    def evened(reversed_: Bools, odd: NDArray) -> Bools:
        reversed_[tree] = forest_flow(left[tree], right[tree], odd.astype(np.int64)) & 1
        return reversed_

    found = [evened(np.zeros(len(left), bool), (np.bincount(left, minlength=count) + extra + 1) % 2)]
    rest = np.setdiff1d(np.arange(len(left)), tree)
    for edge in np.setdiff1d(rest, spanning_forest(vertex[::2], vertex[1::2], vertex.max() + 1, rest)):
        cut = evened(np.arange(len(left)) == edge, np.bincount([left[edge], right[edge]], minlength=count))
        found += [each ^ cut for each in found]
    return found


def total(matchings: Matchings, skew: Skew) -> Pausing[Total | None]:
    """None if rounding leaves nothing of it."""
    found = []
    for orientation in matchings.orientations:
        if (pfaffian := (yield from skew.pfaffian(matchings.entries(orientation)))) is None:
            return None
        found.append(pfaffian)
    peak, terms, transform = _terms(matchings, found)
    shares = np.sign(transform @ terms) @ transform * terms
    if not 0 < shares.sum() < math.inf:
        return None
    taken = shares @ np.array([each.slopes for each in found]) / shares.sum()
    covered = np.bincount(np.append(matchings.rows, matchings.columns), np.tile(taken, 2))
    noise = shares @ np.array([each.noise for each in found]) / shares.sum()
    return Total(
        peak + math.log(shares.sum()), taken, float(max(np.abs(covered - 1).max(), np.abs(noise).max())), found
    )


def bracket(matchings: Matchings, skew: Skew, found: Total) -> Pausing[tuple[float, float]]:
    radii = []
    for orientation, pfaffian in zip(matchings.orientations, found.pfaffians, strict=True):
        radii.append((yield from skew.radius(matchings.entries(orientation), pfaffian)))
    peak, terms, transform = _terms(matchings, found.pfaffians)
    if not max(radii) < peak + 100:
        return -math.inf, math.inf
    sums = np.abs(transform @ terms)
    radius = np.exp(np.array(radii) - peak).mean() + 16 * EPSILON
    least = float(np.maximum(sums - radius, 0).sum())
    return peak + math.log(least) if least else -math.inf, peak + math.log((sums + radius).sum())


def _terms(matchings: Matchings, found: list[Pfaffian]) -> tuple[float, Floats, NDArray]:
    """The Pfaffians over the largest, signed so that the pairs' term is positive, and the transform to the classes."""
    peak, count = max(each.log for each in found), len(matchings.orientations[0])
    pairs = matchings.rows[:count] >> 1 == matchings.columns[:count] >> 1
    signs = [(-1) ** int(each[pairs].sum() % 2) for each in matchings.orientations]
    terms = np.array([sign * each.sign * math.exp(each.log - peak) for sign, each in zip(signs, found, strict=True)])
    return peak, terms, hadamard(len(found))[: 1 if matchings.first_class_only else None] / len(found)
