"""Better weights ρ by conditional gradient. The bound is convex in ρ, and its slope is minus the mutual information."""

import numpy as np

from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats
from cumulant.propagation.engine import Batch, Engine
from cumulant.solving.pausing import Pausing
from cumulant.structure.forests import Mixture, heaviest_forest

_STEPS = 20  # between two runs of the messages: more trust the model of the bound further
_LEAST_RHO = 1e-9


def informations(engine: Engine) -> Pausing[Floats]:
    """The mutual information among each factor's variables, under its belief."""
    result = np.empty(engine.graph.factor_count)

    def entropy(probabilities: np.ndarray) -> np.ndarray:
        return -(probabilities * np.log(probabilities + 1e-300)).sum(axis=1)

    def write(batch: Batch) -> None:
        joint, shape = batch.joint(engine.log_beliefs), engine.graph.states[engine.scopes(batch)[:, 0, 0]]
        cube, axes = joint.reshape(len(joint), *shape, -1), range(1, len(shape) + 1)
        apart = sum(entropy(cube.sum(axis=tuple(other for other in axes if other != axis))) for axis in axes)
        result[batch.factors] = np.maximum(apart - entropy(joint), 0)

    yield from engine.batches.apply(write)
    return result


def improve(graph: Graph, mixture: Mixture, information: Floats, most_forests: int) -> Pausing[Mixture]:
    """A mixture whose bound should be lower.

    Between runs of the messages the bound is modelled as Σ I ρ₀² / ρ, which has its slope at ρ₀ and the curvature of
    a weak coupling. Each step moves weight from a poor forest to the best (Lacoste-Julien and Jaggi, 2015).
    """
    rho, weights, forests = mixture.rho.copy(), mixture.weights.copy(), list(mixture.forests)
    costs = information * np.maximum(rho, _LEAST_RHO) ** 2
    members, start = np.concatenate(forests), ragged.starts([len(forest) for forest in forests])
    for _ in range(_STEPS):
        slopes = costs / np.maximum(rho, _LEAST_RHO) ** 2
        scores = ragged.reduce_rows(np.add, slopes.take(members), start)
        best = yield from heaviest_forest(graph, slopes)
        gain = float(slopes[best].sum())
        if gain > scores.max() and np.count_nonzero(weights) < most_forests:
            forests, weights, scores = [*forests, best], np.append(weights, 0.0), np.append(scores, gain)
            members, start = np.append(members, best), np.append(start, start[-1] + len(best))
        to, away = int(scores.argmax()), int((weights * (scores.max() - scores)).argmax())
        direction = np.zeros(len(rho))
        direction[forests[to]] += 1
        direction[forests[away]] -= 1
        changed = np.flatnonzero(direction)
        moved = _line_search(costs[changed], rho[changed], direction[changed], weights[away])
        rho += moved * direction
        weights[to] += moved
        weights[away] -= moved
    return Mixture.of(weights, forests, len(rho))


def _line_search(costs: Floats, rho: Floats, direction: Floats, most: float) -> float:
    """Newton's step on Σ costs / (ρ + step · direction). It is at most `most`, and no ρ loses over half."""
    rho = np.maximum(rho, _LEAST_RHO)
    step = (costs * direction / rho**2).sum() / (2 * (costs / rho**3).sum() + 1e-300)
    return max(min(step, most, (rho[direction < 0] - _LEAST_RHO).min(initial=np.inf) / 2), 0.0)
