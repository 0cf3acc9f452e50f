"""Typed factors. All but `propagation` go through HTTP, under the default budget.

python -m benchmarks.typed diagnosis counting
python -m benchmarks.typed decoding propagation --peer PYTHON_WITH_STIM_PYMATCHING_AND_PGMAX
"""

import argparse
import math
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import orjson

import cumulant
from benchmarks import typed_models
from benchmarks.serving import serving

SHOTS = 2000


def posted(client, path, body):
    """The answer, and the seconds until it had arrived."""
    content, began = body if isinstance(body, bytes) else orjson.dumps(body), time.perf_counter()
    headers = {"Content-Type": "text/plain" if "format" in path else "application/json"}
    response = client.post(f"/v1/{path}", content=content, headers=headers)
    return response.raise_for_status().json(), time.perf_counter() - began


def from_peer(arguments, script, *words):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "found.npz"
        subprocess.run([arguments.peer, Path(__file__).with_name(script), *map(str, words), path], check=True)
        return dict(np.load(path))


def diagnosis(client, arguments):
    model, arrays = typed_models.diagnosis(arguments.seed)
    document, rng = orjson.loads(cumulant.export(model, "json")), np.random.default_rng(0)
    shuffled = document | {key: list(rng.permutation(document[key])) for key in ("variables", "factors")}
    diseases = [f"d{k}" for k in range(len(arrays["priors"]))]
    for order, body in (("as generated", document), ("shuffled", shuffled)):
        stored, seconds = posted(client, "models", body)
        print(f"{order}: stored in {seconds:.2f} s")
        request = {"model_id": stored["id"], "evidence": typed_models.patient(arrays, arguments.seed, 15, 40)}
        for what, fields in (("the diseases", {"query": diseases}), ("every variable", {})):
            answer, seconds = posted(client, "infer", request | fields)
            exact = answer["diagnostics"]["exact_outputs"]
            print(f"  15 present, {what}: {seconds:.2f} s, log Z {answer['log_z']['estimate']:.6f}, exact: {exact}")
    for ill in (3, 6, 0):
        request = {"model_id": stored["id"], "evidence": typed_models.patient(arrays, arguments.seed, 40, 40, ill)}
        answer, _ = posted(client, "infer", request | {"query": diseases})
        width, error = answer["log_z"]["upper"] - answer["log_z"]["lower"], answer["diagnostics"]["errors"]["beliefs"]
        print(f"40 present, {f'{ill} diseases' if ill else 'picked blindly'}: {width:.3f} wide, beliefs within {error}")


def decoding(client, arguments):
    for distance in (3, 5):
        peer = from_peer(arguments, "typed_pymatching.py", distance, SHOTS, arguments.seed)
        stored, _ = posted(client, "models?format=dem", peer["dem"].item().encode())
        detectors = [f"D{k}" for k in range(peer["detections"].shape[1])]
        data = {"variables": detectors, "rows": (1 * peer["detections"]).tolist()}
        answer, seconds = posted(client, "infer/batch", {"model_id": stored["id"], "data": data, "query": ["L0"]})
        flips = np.array([each["beliefs"]["L0"]["1"] if "beliefs" in each else 0 for each in answer["results"]])
        ours, plain, correlated = (
            (each != peer["flips"]).sum() for each in (flips > 0.5, peer["plain"], peer["correlated"])
        )
        print(f"distance {distance}: {seconds:.2f} s, {1000 * seconds / SHOTS:.2f} ms a shot, {answer['counts']}")
        print(f"  logical errors: {ours}; PyMatching {plain}, and {correlated} with correlations")
        print(f"  PyMatching took {1000 * peer['plain_seconds'] / SHOTS:.3f} ms a shot")


def counting(client, arguments):
    for density in (0.5, 1.0):
        matrix = typed_models.zero_one_matrix(arguments.seed, 22, density)
        forms = {"all_different": cumulant.matchings(weights=matrix), "count": typed_models.permanent_by_counts(matrix)}
        for form, model in forms.items():
            answer, seconds = posted(client, "infer", {"model": orjson.loads(cumulant.export(model, "json"))})
            value, exact = math.exp(answer["log_z"]["estimate"]), answer["diagnostics"]["exact_outputs"]
            print(f"density {density}, by {form}: {value:.10g} in {seconds:.2f} s, exact: {exact}")


def sweep_seconds(model):
    """From the difference between short and long runs, which leaves out the set-up. Also a long one's answer."""
    runs = []
    for sweeps in (1, 41) * 3:
        method = {"name": "bethe", "max_iterations": sweeps, "tolerance": 0, "damping": 0.5}
        began = time.perf_counter()
        answer = cumulant.infer(model, method=method, outputs=["belief_arrays"], budget=cumulant.Budget(seconds=60))
        runs.append(time.perf_counter() - began)
    return (min(runs[1::2]) - min(runs[::2])) / (answer.diagnostics.runs[0].iterations - 1), answer


def propagation(client, arguments):
    slots = 50_000
    print("Nanoseconds a sweep for each variable of a scope, with scopes of 100 and 1,000")
    for kind in ("noisy_or", "noisy_max", "parity", "clause", "count", "sparse"):
        each = [sweep_seconds(typed_models.wide_factors(kind, scope, slots // scope))[0] for scope in (100, 1000)]
        print(f"{kind:10} {1e9 * each[0] / slots:5.0f} {1e9 * each[1] / slots:5.0f}")
    for scope in (100, 1000):
        rng, count, bits = np.random.default_rng(0), slots // scope, slots // 4
        scopes = np.array([[*rng.choice(bits, scope, replace=False), bits + k] for k in range(count)])
        odds = np.append(rng.normal(-np.log(scope), 1, bits), rng.normal(size=count))
        factors = [{"scope": [str(v)], "values": [0.0, field]} for v, field in enumerate(odds.tolist())]
        factors += [{"type": "noisy_or", "scope": list(map(str, each)), "strengths": [1.0] * scope} for each in scopes]
        ours, answer = sweep_seconds(
            cumulant.factor_graph(scale="log", variables=[{"states": 2}] * len(odds), factors=factors)
        )
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            np.savez(file.name, scopes=scopes, odds=odds)
            peer = from_peer(arguments, "typed_pgmax.py", file.name)
        difference = np.abs(peer["beliefs"] - answer.belief_arrays).max()
        print(f"OR over {scope}: {1e9 * ours / slots:.0f} ns, PGMax {1e9 * peer['sweep'] / slots:.0f} ns, ", end="")
        print(f"{peer['sweep'] / ours:.1f} times as fast; beliefs differ by {difference:.0e}")


def main():
    parts = {part.__name__: part for part in (diagnosis, decoding, counting, propagation)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--peer")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.parts == ["propagation"]:
        return propagation(None, arguments)
    with serving() as server, server.client() as client:
        for part in arguments.parts:
            parts[part](client, arguments)


if __name__ == "__main__":
    main()
