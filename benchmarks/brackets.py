"""Score `auto`'s brackets, over HTTP, against the peers' recorded ones in the folder's `peers.csv`.

    python -m benchmarks.brackets FOLDER... [--match REGEX]
    python -m benchmarks.brackets [--seed 0] [--scale 1]        on `benchmarks.families`, with no peers
    python -m benchmarks.brackets FOLDER --seconds 60 --plot width.png

With our bracket [L, U], the width score is (U - L) / (upper - lower) and the upper side's is (U - L) / (upper - L).
U - L counts as at least a hundredth of upper - L.

Where the widths of release 0.1.0 are recorded, in `peers.csv` or here, the score is instead ours over those, counted as
at least a hundredth. Several folders then get one mean.
"""

import argparse
import json
import math
import re
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import families
from benchmarks.serving import serving
from benchmarks.uai import bounds, first_bracket, models, solve, table

# In 10 s on two idle cores, for the models that come with their answers.
RELEASED_WIDTHS = {
    "cube_critical": 19.49, "dense_glass": 14.60, "dimers": 73.96, "hopfield": 8.35, "network_evidence": 23.82,
    "network_prior": 0.0, "permanent": 28.60, "planar_glass": 10.92, "potts_complete": 8.96, "protein_family": 360.10,
    "torus_cold": 3.88, "torus_critical": 13.16, "trained_rbm": 919.09,
}  # fmt: skip
EXACT = 1e-3  # a width that counts as none


def plot(traces: dict[str, list[dict]], seconds: float, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogFormatter

    figure = Figure(figsize=(11, 2.1 * math.ceil(len(traces) / 4) + 0.6), layout="constrained")
    for index, (name, trace) in enumerate(traces.items()):
        axes = figure.add_subplot(math.ceil(len(traces) / 4), 4, index + 1, xscale="log", yscale="log", title=name)
        early = sum(point["seconds"] <= 0.1 for point in trace)
        points = [(point["seconds"], upper - lower) for point in trace for lower, upper in [bounds(point)]]
        axes.step(*zip(*points[max(early - 1, 0) :], (seconds, points[-1][1]), strict=True), where="post")
        axes.set_xlim(0.1, seconds)
        axes.yaxis.set_major_formatter(LogFormatter())
        axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(1.5, 0.6)))
    figure.supxlabel("seconds")
    figure.supylabel("upper − lower")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1, help="of the generated models' numbers of variables")
    parser.add_argument("--match", default="")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--plot", type=Path, help="draw each width against time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not options.folders:
            for name, case in families.matching(options.match, options.scale, options.seed).items():
                families.write(Path(scratch), name, case)
            score(options, Path(scratch))
        elif released := [each for folder in options.folders for each in recorded(folder, options.match)]:
            score_against_release(options, released)
        else:
            for folder in options.folders:
                score(options, folder)


def recorded(folder: Path, match: str) -> Iterator[tuple[Path, float, float, dict]]:
    """Each model with its released width, the best known state's log-weight, and any known answer."""
    peers = table(folder / "peers.csv")
    for path in sorted(path for end in ("npz", "uai", "uai.gz") for path in folder.glob(f"*.{end}")):
        name = path.name.partition(".")[0]
        row, truth = peers.get(name, {}), folder / f"{name}.truth.json"
        if re.search(match, name) and "released_lower" in row:
            state = max(float(row[solver] or "-inf") for solver in ("released_state", "toulbar2_state"))
            yield path, float(row["released_upper"]) - float(row["released_lower"]), state, {}
        elif re.search(match, name) and name in RELEASED_WIDTHS and truth.exists():
            yield path, RELEASED_WIDTHS[name], -math.inf, json.loads(truth.read_text())


def score_against_release(options: argparse.Namespace, released: list[tuple[Path, float, float, dict]]) -> None:
    ratios = []
    print("| model | lower | upper | width | released width | ratio | seconds | |\n" + "|---" * 8 + "|")
    with serving() as server, server.client() as client:
        for path, width, state, truth in released:
            answer, _ = solve(client, path, evidence=truth.get("evidence"), budget={"seconds": options.seconds})
            lower, upper = bounds(answer["log_z"])
            ratios.append(max(max(upper - lower, EXACT) / max(width, EXACT), 0.01))
            slack = 4 * truth.get("log_z_error", 0) + EXACT
            faults = ["below a known state"] * (lower < state - EXACT)
            faults += ["MISSES THE TRUTH"] * (bool(truth) and not lower - slack <= truth["log_z"] <= upper + slack)
            cells = [f"{value:.3f}" for value in (lower, upper, upper - lower, width, ratios[-1])]
            cells += [f"{answer['diagnostics']['seconds']:.2f}", ", ".join(faults)]
            print("|", " | ".join([path.name.partition(".")[0], *cells]), "|", flush=True)
    print(f"width over the released: 1/{1 / statistics.geometric_mean(ratios):.1f}, on {len(ratios)} models")


def score(options: argparse.Namespace, folder: Path) -> None:
    peers = table(folder / "peers.csv")
    nats, widths, upper_sides, traces = [], [], [], {}
    print("| model | lower | upper | peers' lower | peers' upper | width | upper side | first bracket, ms | seconds |")
    print("|---" * 9 + "|")
    with serving() as server, server.client() as client:
        for name, path in models(folder, options.match).items():
            answer, _ = solve(client, path, outputs=["beliefs", "trace"], budget={"seconds": options.seconds})
            traces[name], (lower, upper) = answer["trace"], bounds(answer["log_z"])
            their_lower, their_upper = (float(peers.get(name, {}).get(side) or "nan") for side in ("lower", "upper"))
            counted = max(upper - lower, (their_upper - lower) / 100)
            nats.append(max(upper - lower, EXACT))
            widths.append(counted / (their_upper - their_lower))
            upper_sides.append(counted / (their_upper - lower))
            first = first_bracket(traces[name])["seconds"]
            cells = [f"{value:.3f}" for value in (lower, upper, their_lower, their_upper, widths[-1], upper_sides[-1])]
            cells += [f"{1000 * first:.0f}", f"{answer['diagnostics']['seconds']:.2f}"]
            print("|", " | ".join([name, *(cell.replace("nan", "") for cell in cells)]), "|", flush=True)
    print(f"geometric mean of U - L: {statistics.geometric_mean(nats):.3f}")
    for title, scores in (("width", widths), ("upper side", upper_sides)):
        if known := [score for score in scores if not math.isnan(score)]:
            print(f"{title}: {statistics.geometric_mean(known):.4f}, or 1/{1 / statistics.geometric_mean(known):.1f}")
    if options.plot:
        plot(traces, options.seconds, options.plot)


if __name__ == "__main__":
    main()
