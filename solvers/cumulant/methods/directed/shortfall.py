"""An estimate of KL(q‖p), which is what a q's bound falls short by, from the log-weights d of q's own samples.

It is K(1), where K(β) = log E exp β(d − E d). Samples show K only up to the β at which a few of them outweigh the rest.
From there it is continued as a parabola, as it would be if d were a sum of many small terms.
"""

import math

import numpy as np

from cumulant.numerics.kernels import Floats

_EFFECTIVE_SHARE = 0.15
_PARABOLA_ERROR = 0.2


def shortfall(log_weights: Floats) -> tuple[float, float]:
    """The estimate, and about how far off it may be."""
    centred, beta = log_weights - log_weights.mean(), 1.0
    top = float(centred.max())
    while True:
        weights = np.exp(beta * (centred - top))
        effective = float(weights.sum() ** 2 / (weights**2).sum())
        if effective >= _EFFECTIVE_SHARE * len(weights):
            break
        beta = min(0.8 * beta, 20 / top)
    value = max((beta * top + math.log(weights.mean())) / beta**2, 0.0)
    return value, value * (1.5 / math.sqrt(effective) + _PARABOLA_ERROR * (1 - beta))
