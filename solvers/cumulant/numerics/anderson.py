"""Anderson acceleration (Walker and Ni, 2011): mix the last few iterates so that their changes cancel."""

import numpy as np

from cumulant.numerics.kernels import Floats

_DEEPEST = 10
_SHALLOWEST = 4
_SMALLEST_CHANGE, _LARGEST_CHANGE = 1e-14, 1e9  # the history, and its squares, are in single precision
_RIDGE = 1e-6
_SETBACK = 100  # in the squared change, after which the history is dropped


class Anderson:
    """Call `extrapolate` after each step of the iteration. `point` is changed in place."""

    def __init__(self, point: Floats, depth: int) -> None:
        self._point, self._before = point, point.copy()
        self._changes, self._moves = np.zeros((2, depth + 1, len(point)), np.float32)
        self._gram = np.zeros((depth + 1, depth + 1))
        self._count, self._least = 0, np.inf

    @classmethod
    def within(cls, point: Floats, memory: float) -> "Anderson | None":
        depth = min(int(memory / (8 * max(len(point), 1))) - 4, _DEEPEST)
        return cls(point, depth) if depth >= _SHALLOWEST else None

    def restart(self) -> None:
        self._count, self._least = 0, np.inf
        self._before[:] = self._point

    def extrapolate(self, *, downhill: bool = False) -> bool:
        """Whether it moved. With `downhill` it never turns back, which would lead to an unstable fixed point."""
        step = self._point - self._before
        if not _SMALLEST_CHANGE < max(step.max(initial=0), -step.min(initial=0)) < _LARGEST_CHANGE:
            self.restart()
            return False
        change = step.astype(np.float32)
        size = float(change @ change)
        if size > _SETBACK * self._least:
            self.restart()
        self._least = min(self._least, size)
        # Row `latest` holds the last change, and the last extrapolation. Both now become differences.
        rows = len(self._changes)
        latest, used = (self._count - 1) % rows, min(self._count, rows)
        jump = None
        if used:
            np.subtract(change, self._changes[latest], out=self._changes[latest])
            self._moves[latest] += step
            products = self._changes[:used] @ self._changes[latest]
            self._gram[latest, :used] = self._gram[:used, latest] = products
            gram = self._gram[:used, :used]
            ridge = np.diag(_RIDGE * (gram.diagonal() + size))
            mix = np.linalg.solve(gram + ridge, self._changes[:used] @ change)
            jump = -mix.astype(np.float32) @ self._moves[:used]
            if downhill and float(jump @ change) < -size:
                jump = None
        following = self._count % rows
        self._changes[following], self._moves[following] = change, 0 if jump is None else jump
        self._count += 1
        if jump is not None:
            self._point += jump
        self._before[:] = self._point
        return jump is not None
