"""Whether requests keep to their budgets over HTTP, alone and several at once, and how soon each operation cancels.

python -m benchmarks.budgets [--seconds 1] [--memory-mb 128] [--shapes [NAME ...]] [--only WORD ...]

`--shapes` crosses every operation and output with models that are narrow but long, or dense.

A row is marked where a request ran past its seconds by over 5% and 0.2 s, or past its memory, or a cancel took 1 s.
"""

import argparse
import io
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

import httpx
import numpy as np
import orjson

from benchmarks.generated import grid_edges
from benchmarks.serving import Server, serving
from cumulant.operations.infer import Output
from tests.service.helpers import chain, ising, job_when, on_every_operation, store, submit


def spin_glass(side: int) -> dict[str, Any]:
    random = np.random.default_rng(side)
    edges = grid_edges(side, side, random)
    fields = random.uniform(-0.5, 0.5, side * side)  # without which it has a closed form
    return ising(side * side, edges, random.uniform(-1, 1, len(edges))) | {"fields": fields}


def spins(count: int, edges: np.ndarray) -> dict[str, Any]:
    couplings = np.random.default_rng(0).uniform(-1, 1, len(edges)) / np.sqrt(max(len(edges) / count, 1))
    return ising(count, edges, couplings)


def path_edges(count: int) -> np.ndarray:
    return np.column_stack([np.arange(count - 1), np.arange(1, count)])


def many_states(length: int = 10_000, states: int = 50) -> dict[str, Any]:
    random = np.random.default_rng(0)
    tables = {"unary": random.normal(size=(length, states)), "pairwise": random.normal(size=(states, states))}
    return {"kind": "pairwise", "scale": "log", "edges": path_edges(length), **tables}


SHAPES = {
    "chain": lambda: spins(1_000_000, path_edges(1_000_000)),
    "star": lambda: spins(1_000_000, path_edges(1_000_000) * [0, 1]),
    "pairs": lambda: spins(200_000, np.arange(200_000).reshape(-1, 2)),
    "dense": lambda: spins(3000, np.column_stack(np.triu_indices(3000, 1))),
    "states": many_states,
}


def questions(model: dict[str, Any]) -> dict[str, tuple[str, dict[str, Any]]]:
    """The path and fields of each operation and output, by title."""
    is_ising, count = model["kind"] == "ising", len(model.get("fields", model.get("unary")))
    names = list(map(str, range(count)))
    statistics = count + len(model["edges"]) if is_ising else model["unary"].size + model["pairwise"].size
    family = ising(count, [], []) if is_ising else {"kind": "pairwise", "scale": "log", "unary": 0 * model["unary"]}
    outputs = {output: {"outputs": [output]} for output in get_args(Output)}
    outputs["joints"]["joints"] = [[names[0], names[-1]]]
    outputs["log_evidence"]["evidence"] = {"0": "1"}
    return {output: ("/v1/infer", fields) for output, fields in outputs.items()} | {
        "batch": ("/v1/infer/batch", {"cases": [{"beta": 0.8}, {"evidence": {"0": "1"}}], "query": ["1"]}),
        "plan": ("/v1/plan", {}),
        "map": ("/v1/map", {}),
        "marginal map": ("/v1/map", {"query": names[::2]}),
        "sample": ("/v1/sample", {"count": 2}),
        "conjugate": ("/v1/conjugate", {"means": np.zeros(statistics)}),
        "project": ("/v1/project", {"family": family}),
        "fit": ("/v1/fit", {"data": {"variables": names, "rows": np.eye(2, count, dtype=int)}, "l2": 0.1}),
    }


def upload(client: httpx.Client, model: dict[str, Any]) -> str:
    np.savez(file := io.BytesIO(), **model)
    return client.post("/v1/models?format=npz", content=file.getvalue()).raise_for_status().json()["id"]


def peaks_mb(server: Server, reset: bool = False) -> dict[int, float]:
    """The most that each solver process has had resident, by Linux's own count."""
    peaks = {}
    for solver in server.solvers():
        with suppress(OSError, IndexError):
            if reset:
                Path(f"/proc/{solver.pid}/clear_refs").write_text("5")
            peaks[solver.pid] = int(Path(f"/proc/{solver.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    return peaks


def timed_post(client: httpx.Client, path: str, body: dict[str, Any] | None = None) -> tuple[str, float]:
    """How it ended, and when."""
    content = None if body is None else orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)
    began = time.perf_counter()
    response = client.post(path, content=content)
    seconds, answer = time.perf_counter() - began, orjson.loads(response.content)
    return answer.get("code") or answer.get("status") or answer["diagnostics"]["stop"], seconds


def is_late(seconds: float, budget: float) -> bool:
    return seconds > budget + max(0.05 * budget, 0.2)


def alone(server: Server, client: httpx.Client, title: str, path: str, body: dict[str, Any]) -> None:
    before = peaks_mb(server, reset=True)
    ending, seconds = timed_post(client, path, body)
    taken = max(peak - before.get(pid, peak) for pid, peak in peaks_mb(server).items())
    marks = "LATE" * is_late(seconds, body["budget"]["seconds"]), "MEMORY" * (taken > body["budget"]["memory_mb"])
    print(f"{title:36} {ending:17} {seconds:5.2f} s {taken:5.0f} MB", *marks, flush=True)


def together(client: httpx.Client, title: str, body: dict[str, Any], count: int) -> None:
    with ThreadPoolExecutor(count) as threads:
        endings, seconds = zip(*threads.map(lambda _: timed_post(client, "/v1/infer", body), range(count)), strict=True)
    late = is_late(max(seconds), body.get("budget", {"seconds": 10})["seconds"])
    print(f"{count:2} at once, {title:24} {dict(Counter(endings))}, the last after {max(seconds):.2f} s", "LATE" * late)


def cancelled(client: httpx.Client, path: str, body: dict[str, Any]) -> None:
    job_id = submit(client, body | {"budget": {"seconds": 600}}, path)
    job_when(client, job_id, lambda job: job["started_at"])
    time.sleep(0.5)
    ending, seconds = timed_post(client, f"/v1/jobs/{job_id}/cancel")
    print(f"cancel {path:29} {ending:17} {seconds:5.2f} s", "LATE" * (seconds > 1), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--memory-mb", type=float, default=128)
    parser.add_argument("--shapes", nargs="*", choices=SHAPES)
    parser.add_argument("--only", nargs="*", help="titles of questions")
    options = parser.parse_args()
    budget = {"budget": {"seconds": options.seconds, "memory_mb": options.memory_mb}}
    with serving() as server, server.client() as client:
        if options.shapes is not None:
            for shape in options.shapes or SHAPES:
                model = {"model_id": upload(client, document := SHAPES[shape]())}
                for title, (path, body) in questions(document).items():
                    if not options.only or title in options.only:
                        alone(server, client, f"{shape} {title}", path, model | body | budget)
            return
        for side in (300, 40):
            model = {"model_id": upload(client, glass := spin_glass(side))}
            bodies = on_every_operation(glass)
            for path, body in bodies.items():
                alone(server, client, f"{side}×{side} {path}", path, model | body | budget)
            for method in ("exact", "mean_field", "trw", "mini_bucket", "bethe", "kikuchi", "importance"):
                alone(
                    server,
                    client,
                    f"{side}×{side} {method}",
                    "/v1/infer",
                    model | budget | {"method": {"name": method}},
                )
        for path, body in bodies.items():
            cancelled(client, path, model | body)
        together(client, "small", {"model_id": store(client, chain(30))}, 16)
        together(client, "hard", model | budget, 6)
        together(client, "hard, default budget", model, 3)


if __name__ == "__main__":
    main()
