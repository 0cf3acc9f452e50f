"""Linear algebra with a Hessian that is known by its products: written out if it is small, and otherwise by CG."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cumulant.duality.dual import Dual
from cumulant.numerics.kernels import FloatRows, Floats
from cumulant.solving.lbfgs import Work
from cumulant.solving.steps import Step

PAUSE = Step("")
# Written out, a Hessian costs a product for each coordinate, and then solves exactly for any damping.
_ALWAYS_DENSE, _NEVER_DENSE, _DENSE_SECONDS = 48, 400, 0.03
_MOST_PRODUCTS = 500  # in one solve: past these, a new Newton step gains more
_FLAT = 1e-13  # an eigenvalue this small, against the largest, is rounding


def conjugate_gradient(
    times: Callable[[Floats], Work[Floats]], wanted: Floats, tolerance: float, diagonal: Floats | float = 1.0,
    limit: float = math.inf, flat: float = 1e-9,
) -> Work[Floats]:  # fmt: skip
    """The x with `times(x) = wanted`, to within `tolerance`, or the first that passes `limit`.

    With no `diagonal`, it is the one of least norm. It ends at a direction whose curvature is below `flat`.
    """
    solution, residual = np.zeros(len(wanted)), wanted.copy()
    direction, previous = np.zeros(len(wanted)), math.inf
    for _ in range(min(5 * len(wanted) + 10, _MOST_PRODUCTS)):
        if np.linalg.norm(residual) <= tolerance or np.abs(solution).max() > limit:
            break
        scaled = residual / diagonal
        product = float(residual @ scaled)
        direction, previous = scaled + product / previous * direction, product
        image = yield from times(direction)
        if not (curved := float(direction @ image)) > flat * float(direction @ direction):
            break
        solution += product / curved * direction
        residual -= product / curved * image
    return solution


@dataclass(frozen=True, eq=False)
class Hessian:
    product: Callable[[FloatRows], FloatRows]
    penalty: Floats
    eigen: tuple[Floats, FloatRows] | None

    @classmethod
    def of(cls, dual: Dual, logs: Floats) -> "Work[Hessian]":
        product, size, relaxation = dual.hessian_product(logs), dual.size, dual.relaxation
        yield PAUSE
        seconds = size * relaxation.seconds_per_direction
        if size > _NEVER_DENSE or seconds > _DENSE_SECONDS * (math.inf if size <= _ALWAYS_DENSE else 1):
            return cls(product, dual.penalty, None)
        dense, identity = np.diag(dual.penalty), np.eye(size)
        for first in range(0, size, relaxation.lanes):
            columns = slice(first, first + relaxation.lanes)
            dense[:, columns] += product(identity[:, columns])
            yield PAUSE
        values, vectors = np.linalg.eigh(dense)
        return cls(product, dual.penalty, (np.maximum(values, 0), vectors))

    def times(self, vector: Floats, damping: float = 0.0) -> Work[Floats]:
        yield PAUSE
        return self.product(vector[:, None])[:, 0] + (self.penalty + damping) * vector

    def solve(
        self, wanted: Floats, damping: float, accuracy: float, diagonal: Floats, limit: float = math.inf
    ) -> Work[Floats]:
        """(H + damping)⁻¹ wanted. `diagonal` is a guess at that of H."""
        if self.eigen is not None:
            values, vectors = self.eigen
            return vectors @ (wanted @ vectors / (values + damping))
        tolerance = accuracy * float(np.linalg.norm(wanted))
        return (
            yield from conjugate_gradient(
                lambda x: self.times(x, damping), wanted, tolerance, diagonal + damping, limit, 0.0
            )
        )

    def flat_basis(self) -> FloatRows:
        assert self.eigen is not None
        values, vectors = self.eigen
        return vectors[:, values <= _FLAT * values.max(initial=1.0)]

    def flat_part(self, vector: Floats) -> Work[Floats]:
        """The projection of `vector` on the null space."""
        if self.eigen is not None:
            flat = self.flat_basis()
            return flat @ (vector @ flat)
        image = yield from self.times(vector)
        return vector - (yield from conjugate_gradient(self.times, image, 1e-12 * float(np.linalg.norm(vector))))
