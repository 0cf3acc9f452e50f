"""Score estimates, beliefs and their stated errors against known answers, over HTTP.

    python -m benchmarks.estimates FOLDER [--seeds 3] [--seconds 0.3 1 10] [--method monte_carlo] [--plain]
    python -m benchmarks.estimates [--scale 0.5]        on `benchmarks.families`, with a new model for each seed

The folder holds NAME.truth.json beside NAME.npz, NAME.uai or NAME.uai.gz. An error covers the truth if it comes within
twice the truth's own stated error. --plain also runs plain annealed importance sampling with the same cores and time.
In that ratio an error counts as at least 0.001 and at most 100, so that no one model decides the mean.
"""

import argparse
import gzip
import json
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import families, plain_annealing
from benchmarks.serving import serving
from cumulant import formats
from cumulant.model.conditioning import condition
from cumulant.model.evidence import log_likelihoods
from cumulant.model.model import Model
from cumulant.solving.budget import Control
from cumulant_service.client import Client


class Score(NamedTuple):
    """Each `off` is a distance from the truth, and each `slack` what the truth itself may be off by."""

    off: float
    error: float | None
    slack: float
    belief_off: float
    belief_error: float | None
    belief_slack: float
    is_warned: bool
    plain_off: float


def known(options: argparse.Namespace) -> Iterator[tuple[str, int, Model, dict]]:
    for seed in range(options.seeds):
        if options.folder is None:
            for name, case in families.matching(options.match, options.scale, seed).items():
                if (truth := case.truth(options.truth_seconds)) is not None:
                    yield name, seed, case.model, {**truth._asdict(), "evidence": case.evidence}
            continue
        for path in sorted(options.folder.glob("*.truth.json")):
            if re.search(options.match, name := path.name.removesuffix(".truth.json")):
                file = next(
                    own for end in ("npz", "uai", "uai.gz") if (own := path.with_name(f"{name}.{end}")).exists()
                )
                data = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
                yield (
                    name,
                    seed,
                    formats.read(data, "npz" if file.suffix == ".npz" else "uai"),
                    json.loads(path.read_text()),
                )


def score(client: Client, model: Model, truth: dict, seed: int, seconds: float, options: argparse.Namespace) -> Score:
    evidence, outputs = truth.get("evidence") or None, ["belief_arrays", *["means"] * ("edge_means" in truth)]
    request = {"evidence": evidence, "outputs": outputs, "method": {"name": options.method, "seed": seed}}
    answer = client.infer(client.upload(model), **request, budget={"seconds": seconds})
    log_z, errors, belief_off = answer.log_z, answer.diagnostics.errors, math.nan
    if truth.get("beliefs") is not None:
        belief_off = np.abs(np.hstack(answer.belief_arrays) - np.hstack(truth["beliefs"])).max()
    if "edge_means" in truth:
        belief_off = max(
            belief_off, np.abs(np.array(answer.means[-len(truth["edge_means"]) :]) - truth["edge_means"]).max()
        )
    stated = [errors.get(output, 0.0) for output in outputs]
    plain = math.nan
    if options.plain:
        graph = condition(model.graph, log_likelihoods(model, evidence, None)).graph
        plain = abs(plain_annealing.log_z(graph, seconds, Control().threads, seed) - truth["log_z"])
    return Score(
        math.inf if log_z.estimate is None else abs(log_z.estimate - truth["log_z"]), log_z.error,
        2 * truth.get("log_z_error", 0) + 1e-5, belief_off, None if None in stated else max(stated),
        2 * truth.get("beliefs_error", 0) + 1e-5, bool(answer.diagnostics.warnings), plain,
    )  # fmt: skip


def root_mean_square(values: list[float | None]) -> float:
    known = [value**2 for value in values if value is not None]
    return math.sqrt(statistics.fmean(known)) if known else math.nan


def summarise(seconds: float, scores: dict[str, list[Score]]) -> None:
    print(f"\n{seconds} s. Root mean squares over the seeds.\n")
    print("| model | log Z off | stated | worst belief off | stated | plain annealing off |\n" + "|---" * 6 + "|")
    ratios = {}
    for name, own in scores.items():
        off, error, _, belief_off, belief_error, _, _, plain = map(root_mean_square, zip(*own, strict=True))
        print(
            f"| {name} |",
            *(f"{cell:.4f} |".replace("nan", "") for cell in (off, error, belief_off, belief_error, plain)),
        )
        ratios[name] = np.clip(off, 1e-3, 100) / np.clip(plain, 1e-3, 100)
    every = [each for own in scores.values() for each in own]
    for title, triples in (("log Z", [each[:3] for each in every]), ("beliefs", [each[3:6] for each in every])):
        triples = [each for each in triples if not math.isnan(each[0])]
        covered = [off <= error + slack for off, error, slack in triples if error is not None]
        print(f"{title}: {len(covered)} of {len(triples)} have an error, and {sum(covered)} of those cover the truth")
    print(
        "beliefs off by over 0.1 with no warning:", sum(each.belief_off > 0.1 and not each.is_warned for each in every)
    )
    if not np.isnan(list(ratios.values())).any():
        mean, worst = statistics.geometric_mean(ratios.values()), max(ratios, key=ratios.get)
        print(f"our error over plain annealing's: 1/{1 / mean:.1f}, and at most {ratios[worst]:.2f} ({worst})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--match", default="")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, nargs="+", default=[10])
    parser.add_argument("--method", default="auto")
    parser.add_argument("--plain", action="store_true")
    parser.add_argument("--scale", type=float, default=1, help="of the generated models' numbers of variables")
    parser.add_argument("--truth-seconds", type=float, default=10, help="for an exact run, where there is no formula")
    options = parser.parse_args()
    scores: dict[float, dict[str, list[Score]]] = {seconds: defaultdict(list) for seconds in options.seconds}
    with serving() as server, Client(server.url) as client:
        for name, seed, model, truth in known(options):
            for seconds, own in scores.items():
                own[name].append(score(client, model, truth, seed, seconds, options))
    for seconds, own in scores.items():
        summarise(seconds, own)


if __name__ == "__main__":
    main()
