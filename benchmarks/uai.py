"""Run a folder of UAI files through the HTTP service: each bracket, its published answer and its time.

    python -m benchmarks.uai FOLDER [--beliefs] [--match REGEX]

Beside NAME.uai or NAME.uai.gz the folder may hold NAME.uai.evid, the marginals NAME.uai.MAR, `answers.csv` with
log10 Z, and `merlin.csv` with Merlin's recorded seconds. A time covers the upload, the parsing and the answer.
"""

import argparse
import csv
import math
import re
import statistics
import time
from pathlib import Path

import httpx
import numpy as np

from benchmarks.serving import serving
from cumulant.formats.uai import read_evidence


def table(path: Path) -> dict[str, dict[str, str]]:
    return {row["name"]: row for row in csv.DictReader(path.read_text().splitlines())} if path.exists() else {}


def models(folder: Path, match: str) -> dict[str, Path]:
    paths = sorted([*folder.glob("*.uai"), *folder.glob("*.uai.gz")])
    return {path.name.partition(".uai")[0]: path for path in paths if re.search(match, path.name)}


def solve(client: httpx.Client, path: Path, **request: object) -> tuple[dict, float]:
    """The answer, waited for if it is a job, and the seconds from the start of the upload."""
    evidence = path.with_name(path.name.removesuffix(".gz") + ".evid")
    if evidence.exists():
        request["evidence"] = read_evidence(evidence.read_bytes())
    started = time.perf_counter()
    headers = {"Content-Encoding": "gzip"} if path.suffix == ".gz" else {}
    url = f"/v1/models?format={'npz' if path.suffix == '.npz' else 'uai'}"
    stored = client.post(url, content=path.read_bytes(), headers=headers).raise_for_status()
    response = client.post("/v1/infer", json={"model_id": stored.json()["id"], **request}).raise_for_status()
    answer = response.json()
    while response.status_code == 202 and "log_z" not in answer:
        job = client.get(f"/v1/jobs/{answer['id']}?wait=30").json()
        if job["problem"]:
            raise RuntimeError(job["problem"])
        answer = job["result"] or answer
    return answer, time.perf_counter() - started


def bounds(bracket: dict) -> tuple[float, float]:
    lower, upper = bracket["lower"], bracket["upper"]
    return -math.inf if lower is None else lower, math.inf if upper is None else upper


def first_bracket(trace: list[dict]) -> dict:
    """The first point at which both sides have a solver's bound. The very first has only the factors' extremes."""
    lowest, highest = bounds(trace[0])
    return next((p for p in trace if lowest < bounds(p)[0] and bounds(p)[1] < highest), trace[-1])


def hellinger(beliefs: list[list[float]], marginals: Path) -> float:
    numbers = np.array(marginals.read_text().split()[2:], float)
    distances, position = [], 0
    for belief in beliefs:
        truth = numbers[position + 1 : position + 1 + len(belief)]
        distances.append(np.linalg.norm(np.sqrt(truth) - np.sqrt(belief)) / math.sqrt(2))
        position += 1 + len(belief)
    return statistics.fmean(distances)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--beliefs", action="store_true", help="ask for beliefs, on the models that have a .MAR file")
    parser.add_argument("--match", default="")
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    answers, merlin = table(options.folder / "answers.csv"), table(options.folder / "merlin.csv")
    exact, excluded, infinite, ratios, errors = [], [], [], [], []
    print(f"{'model':20} {'lower':>14} {'upper':>14} {'published':>14} {'seconds':>8}")
    with serving() as server, server.client() as client:
        for name, path in models(options.folder, options.match).items():
            marginals = path.with_name(f"{name}.uai.MAR")
            if options.beliefs and not marginals.exists():
                continue
            outputs = ["belief_arrays"] * options.beliefs
            answer, seconds = solve(client, path, outputs=outputs, budget={"seconds": options.seconds})
            lower, upper = bounds(answer["log_z"])
            published = float(answers.get(name, {}).get("log10_z") or "nan") * math.log(10)
            allowed = max(1e-4 * math.log(10), 5e-6 * abs(published))  # the answers have about six digits
            exact.append(answer["log_z"]["exact"])
            notes = ["exact"] * exact[-1]
            if published < lower - allowed or published > upper + allowed:
                excluded.append(name)
                notes.append("EXCLUDES THE ANSWER")
            if upper - lower == math.inf:
                infinite.append(name)
            if float(merlin.get(name, {}).get("seconds", 0)) > 0.5:
                ratios.append(float(merlin[name]["seconds"]) / seconds)
                notes.append(f"{ratios[-1]:.0f}x Merlin")
            if options.beliefs:
                errors.append(hellinger(answer["belief_arrays"], marginals))
                notes.append(f"Hellinger {errors[-1]:.1e}")
            print(f"{name:20} {lower:14.6f} {upper:14.6f} {published:14.6f} {seconds:8.3f}", *notes, flush=True)
    print(f"exact: {sum(exact)} of {len(exact)}; excluding their answer: {excluded}; not finite: {infinite}")
    if ratios:
        print(f"against Merlin's recorded times over 0.5 s: {statistics.geometric_mean(ratios):.1f}x on {len(ratios)}")
    if errors:
        print(f"mean Hellinger error: {statistics.fmean(errors):.2e}")
    raise SystemExit(bool(excluded))


if __name__ == "__main__":
    main()
