"""Each method's error in log Z as the coupling grows, on two 12 x 12 grids and a complete graph of 20.

python -m benchmarks.coupling [--seconds 1] [--plot docs/images/coupling.png]
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import cumulant
from cumulant.methods.decomposition.pieces import choose
from cumulant.numerics.kernels import compile_all
from cumulant.solving.pausing import finish
from tests.enumeration import grid_edges

GRID, COMPLETE = grid_edges(12, 12), np.transpose(np.triu_indices(20, 1))
# The edges, the least coupling as a share of the greatest, and the values of the greatest.
PANELS = {
    "Attractive 12 × 12 grid": (GRID, 0, np.linspace(0.2, 2, 7)),
    "Mixed 12 × 12 grid": (GRID, -1, np.linspace(0.2, 2, 7)),
    "Mixed complete graph of 20": (COMPLETE, -1, np.linspace(0.1, 1, 7)),
}
# Blue is a lower bound, red an upper bound and grey an estimate.
METHODS = {
    "mean_field": ({"name": "mean_field"}, "lower", "#6baed6", "o"),
    "mean_field, max_width 3": ({"name": "mean_field", "max_width": 3}, "lower", "#08519c", "s"),
    "trw": ({"name": "trw"}, "upper", "#fc9272", "o"),
    "trw, rho optimised": ({"name": "trw", "rho": "optimize"}, "upper", "#ef3b2c", "s"),
    "decomposition, width 3": ({"name": "decomposition"}, "upper", "#a50f15", "^"),
    "mini_bucket, i_bound 4": ({"name": "mini_bucket", "i_bound": 4}, "upper", "#67000d", "D"),
    "bethe": ({"name": "bethe"}, "estimate", "#969696", "o"),
    "kikuchi": ({"name": "kikuchi"}, "estimate", "#252525", "s"),
}


def errors(model, seconds):
    """Each method's value less the truth, for one variable."""
    truth = cumulant.infer(model, method="exact", outputs=[]).log_z.estimate
    pieces = [{"parts": piece.factors, "weight": piece.weight} for piece in finish(choose(model.graph, 3))]
    for method, side, *_ in METHODS.values():
        method = method | {"pieces": pieces} if method["name"] == "decomposition" else method
        log_z = cumulant.infer(model, method=method, outputs=[], budget=cumulant.Budget(seconds)).log_z
        value = getattr(log_z, side)
        yield np.nan if value is None else (value - truth) / model.graph.variable_count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.0, help="the budget of each run")
    parser.add_argument("--plot", type=Path, default=Path("docs/images/coupling.png"))
    arguments = parser.parse_args()
    compile_all()
    figure, axes = plt.subplots(1, len(PANELS), figsize=(13, 4.6), sharey=True, layout="constrained")
    for axis, (title, (edges, least, strengths)) in zip(axes, PANELS.items(), strict=True):
        random = np.random.default_rng(0)
        fields, shape = random.uniform(-0.25, 0.25, edges.max() + 1), random.uniform(least, 1, len(edges))
        models = (
            cumulant.ising(scale="log", domain="spin", fields=fields, edges=edges, couplings=strength * shape)
            for strength in strengths
        )
        table = np.array([list(errors(model, arguments.seconds)) for model in models])
        print(f"\n{title:28}" + "".join(f"{strength:10.2f}" for strength in strengths))
        for (label, (_, side, colour, marker)), row in zip(METHODS.items(), table.T, strict=True):
            print(f"{label:28}" + "".join(f"{error:10.1e}" for error in row))
            style = "--" if side == "estimate" else "-"
            axis.plot(strengths, abs(row), style, color=colour, marker=marker, markersize=4, label=f"{label} ({side})")
        axis.set(title=title, xlabel="largest coupling", yscale="log", ylim=(1e-7, 5))
        axis.grid(alpha=0.25)
    axes[0].set_ylabel("|error in log Z| for one variable")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    arguments.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(arguments.plot, dpi=110)


if __name__ == "__main__":
    main()
