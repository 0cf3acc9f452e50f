"""An Ising model's couplings as a matrix."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cumulant.errors import InvalidModel
from cumulant.model import fields

_ASYMMETRY = 1e-9  # of the largest coupling: what computing the two halves apart can leave


def is_matrix(couplings: Any) -> bool:
    if hasattr(couplings, "ndim"):
        return couplings.ndim == 2
    return fields.is_sequence(couplings) and len(couplings) > 0 and fields.is_sequence(couplings[0])


def as_edges(matrix: Any, edges: Any, count: int) -> tuple[NDArray, NDArray]:
    """The pairs i < j that are coupled, row by row, and their couplings."""
    from scipy import sparse

    if not fields.is_sequence(edges) or len(edges):
        raise InvalidModel("couplings: must be a flat list with one number for each edge, or a matrix with no edges.")
    given = matrix if sparse.issparse(matrix) else fields.numbers(matrix, "couplings")
    if given.shape != (count, count):
        raise InvalidModel(f"couplings: a matrix must be {count} x {count}, as fields has, not {list(given.shape)}.")
    whole = sparse.csr_array(given, dtype=np.float64)
    if not np.isfinite(whole.data).all():
        raise InvalidModel("couplings: must all be finite.")
    for i in np.flatnonzero(whole.diagonal())[:1]:
        raise InvalidModel(
            f"couplings[{i}][{i}]: the diagonal must be 0. On the domain binary, add it to fields. "
            "On spin, it only scales Z."
        )
    upper, lower = sparse.triu(whole, format="csr"), sparse.triu(whole.T, format="csr")
    if not upper.count_nonzero():
        upper = lower
    elif lower.count_nonzero() and (difference := abs(upper - lower)).max() > _ASYMMETRY * abs(upper).max():
        i, j = divmod(int(difference.argmax()), count)
        raise InvalidModel(
            f"couplings[{i}][{j}]: differs from couplings[{j}][{i}]. A matrix must be symmetric or triangular, "
            "and each pair counts once."
        )
    upper.eliminate_zeros()
    pairs = upper.sorted_indices().tocoo()
    return np.column_stack(pairs.coords), pairs.data
