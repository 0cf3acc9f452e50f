"""Bounds for dense, weakly coupled spins, where a q of bounded width keeps only a few of the couplings.

Spins that are independent given some other variables sum to Π 2cosh tᵢ, with each tᵢ linear in those variables. So a q
over the others needs only E log cosh tᵢ, which the characteristic function of tᵢ gives. The others are either the
rest of a Boltzmann machine, or the Gaussians of a Hubbard–Stratonovich transform.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import entr

from cumulant.numerics import rounding
from cumulant.numerics.kernels import Bools, FloatRows, Floats
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Step, Steps, Task
from cumulant.structure.spin_form import SpinForm, independent_set, spin_form

_HIGHEST_FREQUENCY = 9.0  # the waves past it add under 1e-7 to a spin
_WIDEST_REACH = 100.0  # past it the spins are frozen, and other bounds are tighter
_PASSES = 30
_SETTLED = 1e-5  # a gain for each spin
_DEVIATIONS = 4  # of a t that the waves reach: more need more waves
_GROW, _SHRINK, _LONGEST_STEP = 1.3, 0.4, 0.6  # the step towards the Gaussian's fixed point; a full one oscillates
_ENTRIES_A_STEP = 40_000


class Waves(NamedTuple):
    """log cosh t ≥ Σ weights · (1 − cos(frequencies · t)) for every t, and nearly equal within the reach.

    This is the midpoint rule on log cosh t = ∫ (1 − cos ωt) / (ω sinh(πω/2)) dω, cut short. By Poisson's summation the
    rule misses an alternating series whose terms shrink and start positive, and the terms cut off are positive too.
    """

    frequencies: Floats
    weights: Floats

    @classmethod
    def within(cls, reach: float) -> "Waves":
        step = 2 * math.pi / (min(reach, _WIDEST_REACH) + 7)
        frequencies = step * (np.arange(_HIGHEST_FREQUENCY // step) + 0.5)
        return cls(frequencies, step / (frequencies * np.sinh(math.pi * frequencies / 2)))

    def log_2cosh(self, characteristic: np.ndarray) -> float:
        """A lower bound on Σᵢ E log 2cosh tᵢ, from a row of E exp(iωtᵢ) for each tᵢ."""
        return float(((1 - characteristic.real) @ self.weights).sum()) + math.log(2) * len(characteristic)

    @property
    def gain(self) -> float:
        """The most by which the bound magnifies an error in a t or in its characteristic function."""
        return float(self.weights @ (1 + self.frequencies) ** 2)


def solve(task: Task, marginals: Floats) -> Steps:
    """For a graph that `is_dense`. It ends by itself, and gives no beliefs."""
    form = yield from as_steps(spin_form(task.graph), "mean_field")
    means, squares = np.clip(marginals[1::2] - marginals[::2], -0.999, 0.999), form.couplings[:-1, :-1] ** 2
    layer, count = independent_set(squares > 0), len(means)
    roundings = task.graph.factor_count + 8 * count + 400
    if squares[layer].sum() > squares.sum() / 4:  # it touches over half of the coupling
        yield from _summed_layer(form, layer, means[~layer], roundings)
    elif squares.max() > 1e-100 and 5 * costs.BLAS_PRODUCT * count**3 < min(task.allowance.seconds_left() / 20, 1.0):
        yield from _gaussian(form, means, roundings)


def _summed_layer(form: SpinForm, layer: Bools, means: Floats, roundings: int) -> Steps:
    """q has the other spins independent, with these means at first, and the layer exact given them."""
    inside, rest = np.flatnonzero(layer), np.flatnonzero(~layer)
    across, within = form.couplings[np.ix_(inside, rest)], form.couplings[np.ix_(rest, rest)]
    biases, fields = form.couplings[inside, -1], form.couplings[rest, -1]
    best, best_means, target, step = -math.inf, means, means, 1.0
    for iteration in range(1, _PASSES + 1):
        waves = Waves.within(
            float((abs(biases + across @ means) + _DEVIATIONS * np.sqrt(across**2 @ (1 - means**2))).max())
        )
        value, pull = yield from as_steps(_layer_expectation(waves, biases, across, means), "summed_layer")
        value += form.constant + float(means @ (fields + within @ means / 2))
        value += float((entr((1 + means) / 2) + entr((1 - means) / 2)).sum())
        lower = value - rounding.margin(waves.gain * (form.magnitude + len(layer)), value, roundings)
        yield Step("summed_layer", lower=lower, iterations=iteration)
        if abs(lower - best) < _SETTLED * len(layer):
            return
        if lower > best:
            best, best_means, target = lower, means, np.tanh(fields + within @ means + pull)
        else:
            step /= 2
        means = np.clip(best_means + step * (target - best_means), -1, 1)


def _layer_expectation(waves: Waves, biases: Floats, across: FloatRows, means: Floats) -> Pausing[tuple[float, Floats]]:
    """Σ E log 2cosh(biases + across @ s) from below, and its gradient in the means of s."""
    value, pull = 0.0, np.zeros(len(means))
    rows = max(_ENTRIES_A_STEP // (len(means) * len(waves.weights)), 1)
    for begin in range(0, len(biases), rows):
        angles = across[begin : begin + rows, None, :] * waves.frequencies[:, None]
        sines = np.sin(angles)
        each = np.cos(angles) + 1j * means * sines
        characteristic = np.exp(1j * np.outer(biases[begin : begin + rows], waves.frequencies)) * each.prod(axis=2)
        value += waves.log_2cosh(characteristic)
        pull += np.tensordot(characteristic * waves.weights, sines / each, 2).imag
        yield
    return value, pull


def _gaussian(form: SpinForm, means: Floats, roundings: int) -> Steps:
    """With BBᵀ = J + D for a diagonal D, Z = exp(−tr D / 2) E Π 2cosh(h + Bz) over standard normal z.

    q is a Gaussian over z, with the precision I − BᵀΛB. At the optimum Λ is E sech² t, and the mean is Bᵀ E tanh t.
    """
    couplings, fields, count = form.couplings[:-1, :-1], form.couplings[:-1, -1], len(means)
    # The larger its entry of D, the further a t is from normal, so each is kept in proportion to its couplings.
    variances = 1 - means**2
    reaction = couplings**2 @ variances
    scale = (reaction + 1e-6 * reaction.max()) ** 0.25
    least = linalg.eigvalsh(couplings / np.outer(scale, scale), subset_by_index=(0, 0))[0]
    yield Step("gaussian")
    diagonal = -1.0001 * least * scale**2
    try:
        root = np.linalg.cholesky(couplings + np.diag(diagonal))
    except np.linalg.LinAlgError:
        return
    missed = root @ root.T - couplings
    constant = form.constant - float(np.abs(missed).sum()) / 2  # the diagonal, and what rounding left of the rest
    del missed

    best, step = -math.inf, 1.0
    centre, slopes = root.T @ means, 1 / (diagonal + 1 / variances + reaction)
    best_centre, best_slopes, next_centre, next_slopes = centre, np.zeros(count), centre, slopes
    for iteration in range(1, _PASSES + 1):
        yield Step("gaussian")
        factor, failed = linalg.lapack.dpotrf(np.eye(count) - (root.T * slopes) @ root)
        lower = -math.inf
        if not failed:
            yield Step("gaussian")
            spread = linalg.lapack.dtrtri(factor)[0]  # triangular: z = centre + spread @ noise
            middles, widths = fields + root @ centre, ((root @ spread) ** 2).sum(axis=1)
            waves = Waves.within(float((np.abs(middles) + _DEVIATIONS * np.sqrt(widths)).max()))
            frequencies = waves.frequencies
            characteristic = np.exp(1j * np.outer(middles, frequencies) - np.outer(widths, frequencies**2 / 2))
            size, logs = float(centre @ centre + (spread**2).sum()), np.log(np.abs(np.diag(spread)))
            value = constant + waves.log_2cosh(characteristic) - (size - count) / 2 + float(logs.sum())
            terms = form.magnitude + (diagonal.sum() + count) * (size + count) + np.abs(logs).sum()
            lower = value - rounding.margin(waves.gain * float(terms), value, roundings)
            yield Step("gaussian", lower=lower, iterations=iteration)
        if abs(lower - best) < _SETTLED * count:
            return
        if lower > best:
            best, best_centre, best_slopes, step = lower, centre, slopes, min(_GROW * step, _LONGEST_STEP)
            gradient = root.T @ (characteristic.imag @ (waves.weights * frequencies)) - centre
            next_centre = centre + spread @ (spread.T @ gradient)
            next_slopes = characteristic.real @ (waves.weights * frequencies**2)
        else:
            step *= 0.7 if best == -math.inf else _SHRINK
        centre = best_centre + step * (next_centre - best_centre)
        slopes = best_slopes + step * (next_slopes - best_slopes)
