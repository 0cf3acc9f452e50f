"""Score `auto`'s brackets, over HTTP, against the peers' recorded ones in the folder's `peers.csv`.

    python -m benchmarks.brackets FOLDER [--match REGEX]
    python -m benchmarks.brackets [--seed 0] [--scale 1]        on `benchmarks.families`, with no peers
    python -m benchmarks.brackets FOLDER --seconds 60 --plot docs/images/width.png

With our bracket [L, U], the width score is (U - L) / (upper - lower) and the upper side's is (U - L) / (upper - L).
U - L counts as at least a hundredth of upper - L.
"""

import argparse
import math
import statistics
import tempfile
from pathlib import Path

from benchmarks import families
from benchmarks.serving import serving
from benchmarks.uai import bounds, first_bracket, models, solve, table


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
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1, help="of the generated models' numbers of variables")
    parser.add_argument("--match", default="")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--plot", type=Path, help="draw each width against time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.folder is None:
            options.folder = Path(scratch)
            for name, case in families.matching(options.match, options.scale, options.seed).items():
                families.write(options.folder, name, case)
        score(options)


def score(options: argparse.Namespace) -> None:
    peers = table(options.folder / "peers.csv")
    nats, widths, upper_sides, traces = [], [], [], {}
    print("| model | lower | upper | peers' lower | peers' upper | width | upper side | first bracket, ms | seconds |")
    print("|---" * 9 + "|")
    with serving() as server, server.client() as client:
        for name, path in models(options.folder, options.match).items():
            answer, _ = solve(client, path, outputs=["beliefs", "trace"], budget={"seconds": options.seconds})
            traces[name], (lower, upper) = answer["trace"], bounds(answer["log_z"])
            their_lower, their_upper = (float(peers.get(name, {}).get(side) or "nan") for side in ("lower", "upper"))
            counted = max(upper - lower, (their_upper - lower) / 100)
            nats.append(max(upper - lower, 1e-3))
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
