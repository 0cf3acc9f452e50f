"""Everything that a user can call, small and large, each against a floor. The worst ratios come first.

    python -m benchmarks.wide [--only 'large .* (library|http)']

A row's name is its size, what is asked, and the way in. Each way in has the one below it as its floor:

    library   orjson reading the model's numbers, once for each iteration asked for, and writing the answer
    http      the library, orjson on the request and the answer, and a bare round trip
    client    the same request over http
    cli       the library, and starting Python with NumPy and Numba

For a file, the library's floor is orjson reading as many bytes of numbers, or for npz a checksum of the bytes.
"""

import argparse
import functools
import re
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

import cumulant
from benchmarks import generated
from benchmarks.serving import serving
from cumulant import formats
from cumulant.formats.document import to_dict
from cumulant.operations.outputs.results import as_dict
from cumulant.operations.request.methods import METHODS
from cumulant_service.client import Client
from cumulant_service.operations import OPERATIONS

ITERATIONS = 10
LEAST_FLOOR = 1e-4  # below this, a ratio would only count Python's calls
SHAPES = {  # grids that exact inference can do, that it cannot, and that have few enough parameters to fit
    "small": {"narrow": (3, 4), "wide": (3, 4), "short": (3, 4)},
    "large": {"narrow": (4, 5000), "wide": (140, 140), "short": (4, 100)},
}


class Question(NamedTuple):
    name: str
    shape: str
    operation: str
    fields: Callable[[cumulant.Model], dict[str, Any]]
    kind: str = "ising"
    passes: int = 1


class Row(NamedTuple):
    ratio: float
    name: str
    seconds: float
    floor: float

    def __str__(self) -> str:
        return f"{self.ratio:8.1f}{self.seconds * 1000:11.2f}{self.floor * 1000:11.2f}  {self.name}"


def questions() -> Iterator[Question]:
    def asking(**fields: Any) -> Callable[[cumulant.Model], dict[str, Any]]:
        return lambda model: fields

    def table(model: cumulant.Model, columns: int | None = None) -> dict[str, Any]:
        rows = cumulant.sample(model, count=2 * model.graph.variable_count + 200).samples[:, :columns]
        return {"variables": list(map(str, range(rows.shape[1]))), "rows": rows.tolist()}

    def means(model: cumulant.Model) -> dict[str, Any]:
        return {"means": (0.9 * cumulant.infer(model, outputs=["means"]).means).tolist()}

    def independent(model: cumulant.Model) -> dict[str, Any]:
        return {"family": {**to_dict(model), "edges": [], "couplings": []}}

    for kind in ("ising", "pairwise", "factor_graph", "exponential_family"):
        yield Question(f"infer exact {kind}", "narrow", "infer", asking(method={"name": "exact"}), kind)
        for name in [name for name in METHODS if name not in ("auto", "exact")]:
            # Left to choose, mini_bucket fills the budget with as wide a bound as fits.
            method = {"name": name, "max_iterations": ITERATIONS} | {"mini_bucket": {"i_bound": 4}}.get(name, {})
            yield Question(f"infer {name} {kind}", "wide", "infer", asking(method=method), kind, ITERATIONS)
    yield Question("infer auto to a gap", "wide", "infer", asking(budget={"gap": 2000}), passes=ITERATIONS)
    for output in (
        "log_z",
        "beliefs",
        "belief_arrays",
        "factor_beliefs",
        "belief_bounds",
        "log_evidence",
        "means",
        "entropy",
        "trace",
    ):
        yield Question(f"output {output}", "narrow", "infer", asking(outputs=[output], evidence={"0": "1"}))
    yield Question("output covariance", "short", "infer", asking(outputs=["covariance"]))
    yield Question("output joints", "narrow", "infer", asking(outputs=["joints"], joints=[["0", "1"], ["2", "3", "4"]]))
    bounded = asking(outputs=["certificate"], method={"name": "mean_field", "max_iterations": ITERATIONS})
    yield Question("output certificate", "wide", "infer", bounded, passes=ITERATIONS)
    yield Question("batch", "short", "infer_batch", lambda model: {"data": table(model, 8)})
    yield Question("plan", "wide", "plan", asking())
    yield Question("map", "narrow", "map", asking())
    yield Question("sample", "narrow", "sample", asking(count=20))
    yield Question("conjugate", "short", "conjugate", means, passes=ITERATIONS)
    yield Question("project", "short", "project", independent, passes=ITERATIONS)
    yield Question("fit", "short", "fit", lambda model: {"data": table(model), "l2": 0.01}, passes=ITERATIONS)


def best_seconds(work: Callable[[], Any]) -> float:
    """The quickest of as many runs as fit in a fifth of a second, and of at least two, since the first may warm up."""
    times: list[float] = []
    while len(times) < 2 or (sum(times) < 0.2 and len(times) < 10):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def as_json(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def reading_seconds(text: bytes) -> float:
    return best_seconds(lambda: orjson.loads(text))


def command(*words: Any) -> None:
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)


class Bench:
    def __init__(self, only: str, stack: ExitStack) -> None:
        self.rows: list[Row] = []
        self._only, self._stack = re.compile(only), stack
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

    @functools.cached_property
    def _server(self) -> tuple[Any, Client]:
        server = self._stack.enter_context(serving())
        return self._stack.enter_context(server.client()), self._stack.enter_context(
            Client(server.url, trust_env=False)
        )

    @functools.cached_property
    def _start_seconds(self) -> float:
        return best_seconds(lambda: command("-c", "import numpy, numba"))

    def ask(self, size: str, question: Question) -> None:
        if not (ways := self._ways(name := f"{size} {question.name}")):
            return
        model, operation = generated.grid(question.kind, *SHAPES[size][question.shape]), OPERATIONS[question.operation]
        fields = orjson.loads(as_json(question.fields(model)))
        request = operation.parse({**fields, "model": {}})
        result = operation.run(model, request, cumulant.Control())
        answer, graph = as_json(as_dict(result)), model.graph
        numbers = as_json([graph.unary, graph.scopes, graph.weights, graph.tables])
        plain = orjson.loads(answer)
        writing = reading_seconds(as_json(fields)) + best_seconds(lambda: as_json(plain))
        library = result.diagnostics.seconds
        if library < 2:
            library = best_seconds(lambda: operation.run(model, request, cumulant.Control()))
        if "library" in ways:
            note = " (ran out of time)" * (result.diagnostics.stop == "time")
            self._add(f"{name} library{note}", library, question.passes * reading_seconds(numbers) + writing)
        if ways & {"http", "client"}:
            http, client = self._server
            stored = client.upload(model)
            body = as_json({**fields, "model_id": stored.id})
            served = best_seconds(
                lambda: orjson.loads(http.post(operation.path, content=body).raise_for_status().content)
            )
            self._add(f"{name} http", served, library + writing + reading_seconds(answer) + self._trip_seconds())
            self._add(f"{name} client", best_seconds(lambda: getattr(client, operation.name)(stored, **fields)), served)
        if "cli" in ways and question.kind == "ising":
            (path := self._folder / "model.npz").write_bytes(formats.export(model, "npz"))
            self._add(
                f"{name} cli", self._cli(*self._arguments(operation.name, path, fields)), library + self._start_seconds
            )

    def read(self, size: str, kind: str, format: str) -> None:
        if not (ways := self._ways(name := f"{size} read {kind} {format}")):
            return
        data = generated.grid_file(kind, format, *SHAPES[size]["wide"])
        (path := self._folder / f"model.{format}").write_bytes(data)
        library = best_seconds(lambda: formats.read(data, format))
        self._add(f"{name} library", library, self._file_floor(data, format))
        if ways & {"http", "client"}:
            http, client = self._server
            served = best_seconds(lambda: http.post(f"/v1/models?format={format}", content=data).raise_for_status())
            self._add(f"{name} http", served, library + self._trip_seconds())
            self._add(f"{name} client", best_seconds(lambda: client.upload(path)), served)
        if "cli" in ways:
            self._add(f"{name} cli", self._cli("show", path), library + self._start_seconds)

    def write(self, size: str, kind: str, format: str) -> None:
        if not (ways := self._ways(name := f"{size} write {kind} {format}")):
            return
        model = generated.grid(kind, *SHAPES[size]["wide"])
        write = {"summary": lambda: as_json(formats.summary(model))}.get(format, lambda: formats.export(model, format))
        library = best_seconds(write)
        self._add(f"{name} library", library, self._file_floor(write(), format))
        if "http" in ways and format != "npz":
            http, client = self._server
            path = f"/v1/models/{client.upload(model).id}" + f"/export?format={format}" * (format != "summary")
            self._add(
                f"{name} http", best_seconds(lambda: http.get(path).raise_for_status()), library + self._trip_seconds()
            )

    def _ways(self, name: str) -> set[str]:
        return {way for way in ("library", "http", "client", "cli") if self._only.search(f"{name} {way}")}

    def _add(self, name: str, seconds: float, floor: float) -> None:
        if self._only.search(name.partition(" (")[0]):
            floor = max(floor, LEAST_FLOOR)
            self.rows.append(Row(seconds / floor, name, seconds, floor))
            print(self.rows[-1], file=sys.stderr)

    def _trip_seconds(self) -> float:
        return best_seconds(lambda: self._server[0].get("/healthz"))

    def _file_floor(self, data: bytes, format: str) -> float:
        if format == "npz":
            return best_seconds(lambda: zlib.crc32(data))
        return reading_seconds(as_json(np.random.default_rng(0).random(len(data) // 19 + 1)))

    def _cli(self, *words: Any) -> float:
        return best_seconds(lambda: command("-m", "cumulant_service.cli", *words))

    def _arguments(self, operation: str, model: Path, fields: dict[str, Any]) -> list[Any]:
        words, rest = [operation.removeprefix("infer_"), model], dict(fields)
        if data := rest.pop("data", None):
            words.append(self._folder / "rows.csv")
            spins = 2 * np.array(data["rows"]) - 1
            np.savetxt(words[-1], spins, "%d", ",", header=",".join(data["variables"]), comments="")
        if family := rest.pop("family", None):
            words.append(self._folder / "family.json")
            words[-1].write_bytes(as_json(family))
        (path := self._folder / "fields.json").write_bytes(as_json(rest))
        return [*words, "--fields", path]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression for the rows' names")
    written = [(kind, format) for kind, format in generated.FILES if format in formats.EXPORT_FORMATS]
    failures = []
    with ExitStack() as stack:
        bench = Bench(parser.parse_args().only, stack)
        for size in SHAPES:
            for measure, *what in [
                *[(bench.read, *file) for file in generated.FILES],
                *[(bench.write, *file) for file in (*written, ("ising", "uai"), ("ising", "summary"))],
                *[(bench.ask, question) for question in questions()],
            ]:
                try:
                    measure(size, *what)
                except Exception as error:  # one failure should not cost the other rows
                    failures.append(f"FAILED {size} {getattr(what[0], 'name', what)}: {error!r}")
    print(*failures, f"{'ratio':>8}{'ms':>11}{'floor ms':>11}", *sorted(bench.rows, reverse=True), sep="\n")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
