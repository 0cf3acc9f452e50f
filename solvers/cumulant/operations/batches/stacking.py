"""A batch's results side by side: an array for each output, or one table with a row for each case."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from cumulant.errors import InvalidRequest
from cumulant.numerics.kernels import FloatRows
from cumulant.operations.batches.results import CaseProblem, CaseResult, CaseResults
from cumulant.solving.bracket import Bracket

_SINGLE = ("log_weight_mean", "log_weight_variance")
# The outputs that have columns, in their order
OUTPUTS = (
    "log_z",
    "log_evidence",
    "entropy",
    "beliefs",
    "belief_arrays",
    "belief_bounds",
    "information",
    "means",
    *_SINGLE,
)
_BOUNDS = ("lower", "upper", "estimate")
_SHOWN_COLUMNS = 24


def titles(output: str, value: Any) -> list[str]:
    """`value` is one case's, from a result or from its JSON."""
    if output in ("beliefs", "belief_bounds"):
        sides = [""] if output == "beliefs" else [" lower", " upper"]
        return [f"P({variable}={state}){side}" for variable in value for state in value[variable] for side in sides]
    if output in _SINGLE:
        return [output]
    if output == "information":
        return [f"I({variable})" for variable in value]
    if output == "belief_arrays":
        return [f"belief_arrays_{index}_{state}" for index, row in enumerate(value) for state in range(len(row))]
    return [f"{output}_{part}" for part in (range(len(value)) if output == "means" else _BOUNDS)]


def numbers(output: str, value: Any) -> Iterable[Any]:
    """One for each of the `titles`."""
    if output in _SINGLE:
        return [value]
    if hasattr(value, "array"):
        return value.array.ravel().tolist()
    if output in ("beliefs", "belief_bounds"):
        cells = chain.from_iterable(map(dict.values, value.values()))
        return cells if output == "beliefs" else chain.from_iterable(cells)
    if output in ("information", "belief_arrays", "means"):
        return value.values() if output == "information" else value if output == "means" else chain(*value)
    return [(vars(value) if isinstance(value, Bracket) else value)[bound] for bound in _BOUNDS]


class Stacked(NamedTuple):
    """A row for each case. A number that a case lacks is NaN."""

    status: np.ndarray
    ids: list[Any]
    examples: dict[str, Any]  # one case's value of each output
    blocks: dict[str, FloatRows]  # by output, with a column for each of its titles


def stacked(results: Sequence[CaseResult | CaseProblem]) -> Stacked:
    """Cases that the circuit answered are rows of numbers already, and are not unpacked."""
    status, examples, blocks = np.full(len(results), "exact", object), {}, dict[str, FloatRows]()
    if isinstance(results, CaseResults):
        ids, blocks, others = results.ids, results.blocks(), results.without_rows()
        if blocks:
            examples = _outputs(results[int(results.has_row.argmax())])
    else:
        ids, others = [result.id for result in results], list(range(len(results)))
    for case in others:
        if isinstance(result := results[case], CaseProblem):
            status[case] = result.problem["code"]
            continue
        found = _outputs(result)
        if not found.keys() <= set(result.diagnostics.exact_outputs):
            status[case] = "approximate"
        for output, value in found.items():
            row = np.array(list(numbers(output, value)), float)
            if output not in blocks:
                examples[output], blocks[output] = value, np.full((len(results), len(row)), np.nan)
            blocks[output][case] = row
    return Stacked(status, ids, {output: examples[output] for output in OUTPUTS if output in examples}, blocks)


def _outputs(result: Any) -> dict[str, Any]:
    return {output: value for output in OUTPUTS if (value := getattr(result, output)) is not None}


def arrays(table: Stacked) -> dict[str, Any]:
    found: dict[str, Any] = {"status": table.status}
    for output, example in table.examples.items():
        block = table.blocks[output]
        if isinstance(example, Bracket):
            found[output] = dict(zip(_BOUNDS, block.T, strict=True))
        elif output == "information":
            found[output] = dict(zip(example, block.T, strict=True))
        elif output in ("means", *_SINGLE):
            found[output] = block if output == "means" else block[:, 0]
        else:
            block = block.reshape(len(block), -1, 2) if output == "belief_bounds" else block
            rows = example.values() if isinstance(example, Mapping) else example
            parts = np.split(block, np.cumsum(list(map(len, rows)), dtype=int), axis=1)[:-1]
            found[output] = dict(zip(example, parts, strict=True)) if isinstance(example, Mapping) else parts
    return found


def cells(table: Stacked) -> Iterator[list[str]]:
    """A heading, and then the first columns of each case."""
    headings = [title for output, example in table.examples.items() for title in titles(output, example)]
    more = ["..."] * (len(headings) > _SHOWN_COLUMNS)
    yield ["case", "status", *headings[:_SHOWN_COLUMNS], *more]
    for case, name in enumerate(table.ids):
        values = islice(chain(*(table.blocks[output][case] for output in table.examples)), _SHOWN_COLUMNS)
        yield [str(case if name is None else name), table.status[case], *(f"{value:.6g}" for value in values), *more]


def frame(table: Stacked, library: str, index: Any) -> Any:
    import narwhals

    columns: dict[str, Any] = {"status": table.status}
    if table.ids.count(None) < len(table.ids):
        columns = {"id": table.ids} | columns
    headings = {output: titles(output, example) for output, example in table.examples.items()}
    try:
        module = narwhals.Implementation.from_backend(library).to_native_namespace()  # type: ignore[arg-type]
    except (ImportError, AssertionError, ValueError):
        raise InvalidRequest(f"library: {library!r} is not an installed DataFrame library. Use to_arrays().") from None
    if library == "pandas":  # which takes each block whole, with no copy
        parts = [module.DataFrame(table.blocks[output], columns=own, copy=False) for output, own in headings.items()]
        result = module.concat([module.DataFrame(columns), *parts], axis=1)
        return result if index is None else result.set_axis(index)
    for output, own in headings.items():
        columns |= zip(own, np.ascontiguousarray(table.blocks[output].T), strict=True)
    return narwhals.from_dict(columns | {"status": table.status.tolist()}, backend=module).to_native()
