"""A model's JSON form, which can be posted as it is."""

from itertools import islice
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from cumulant.errors import InvalidModel
from cumulant.formats.json_text import parse_json
from cumulant.model import scales, typed_fields
from cumulant.model.builders import from_dict
from cumulant.model.model import Model
from cumulant.model.typed import TYPES
from cumulant.numerics.kernels import Floats

__all__ = ["array_fields", "parse_json", "read", "spelled", "to_dict", "write"]


def read(data: bytes) -> Model:
    try:
        document = parse_json(data, InvalidModel)
    except InvalidModel as error:
        hint = "" if b"{" in data[:4] or data[:1000].lstrip().startswith(b"{") else " If it is not JSON, give `format`."
        raise InvalidModel(error.detail + hint) from None
    return from_dict(document)


def write(model: Model) -> bytes:
    return orjson.dumps(to_dict(model), option=orjson.OPT_SERIALIZE_NUMPY)


def to_dict(model: Model) -> dict[str, Any]:
    """The model in the kind and scale that it was sent in. Numbers are NumPy arrays unless some are infinite."""
    if model.kind in ("ising", "pairwise"):
        return {key: spelled(value) for key, value in array_fields(model).items()}
    names = model.names
    labels = list(names.variables or map(str, range(len(names.counts))))
    states = names.states or [None] * len(labels)
    variables = [
        {"name": name, "states": count if named is None else list(named)}
        for name, named, count in zip(labels, states, names.counts.tolist(), strict=True)
    ]
    document = {"kind": model.kind, "scale": model.scale, "variables": variables}
    if model.kind == "bayesian_network":
        del document["scale"]
    if model.statistics is None:
        tables = _factors(model, labels, _posted(model, model.graph.plain.tables, model.table_potentials))
        return document | {"factors": _with_typed(model, labels, tables)}
    terms = iter(_factors(model, labels, model.graph.tables))
    counts = np.bincount(model.statistics.of_factor, minlength=len(model.statistics.theta)).tolist()
    statistics = [
        {"name": name, "terms": list(islice(terms, count))}
        for name, count in zip(model.statistics.names, counts, strict=True)
    ]
    return document | {"statistics": statistics, "theta": model.statistics.theta}


def array_fields(model: Model) -> dict[str, Any]:
    """The fields of an `ising` or `pairwise` model, with infinities as numbers."""
    graph = model.graph
    document: dict[str, Any] = {"kind": model.kind, "scale": model.scale, "edges": graph.scopes.reshape(-1, 2)}
    if model.kind == "ising":
        sign = scales.sign(model.scale)
        return document | {
            "domain": model.domain,
            "fields": sign * graph.unary[1::2],
            "couplings": sign * graph.weights,
        }
    k = int(graph.states[0])
    tables = _posted(model, graph.tables, model.table_potentials).reshape(-1, k, k)
    document["unary"] = _posted(model, graph.unary, model.unary_potentials).reshape(-1, k)
    document["pairwise"] = tables[0] if model.shared_table else tables[: graph.factor_count]
    return document if (graph.weights == 1).all() else document | {"weights": graph.weights}


def _posted(model: Model, logs: Floats, potentials: Floats | None) -> Floats:
    if model.scale == "potential":
        return np.exp(logs) if potentials is None else potentials
    return 0.0 - logs if model.scale == "energy" else logs


def spelled(value: Any) -> Any:
    """JSON has no infinities, so they are written as strings."""
    if not isinstance(value, np.ndarray) or np.isfinite(value).all():
        return value
    spelled = value.astype(object)
    spelled[value == np.inf] = "inf"
    spelled[value == -np.inf] = "-inf"
    return spelled.tolist()


def _factors(model: Model, labels: list[str], tables: NDArray) -> list[dict[str, Any]]:
    graph = model.graph.plain
    label_array = np.array(labels, object)
    result: list[Any] = [None] * graph.factor_count
    for shape, factors, scopes in graph.shape_groups():
        used, table_of = np.unique(graph.table_of[factors], return_inverse=True)
        block = tables[graph.table_start[used, None] + np.arange(np.prod(shape, dtype=int))]
        distinct = list(spelled(block.reshape(len(used), *shape or (1,))))
        for factor, scope, table in zip(factors.tolist(), label_array[scopes].tolist(), table_of.tolist(), strict=True):
            result[factor] = {"scope": scope, "values": distinct[table]}
    return result


def _with_typed(model: Model, labels: list[str], tables: list[dict[str, Any]]) -> list[dict[str, Any]]:
    if (typed := model.graph.typed) is None:
        return tables
    names, start, own = np.array(labels, object)[typed.scopes].tolist(), typed.scope_start.tolist(), {}
    for k, position in enumerate(typed.positions.tolist()):
        numbers = {key: spelled(value) for key, value in typed_fields.written(typed, k).items()}
        own[position] = {"type": TYPES[typed.types[k]], "scope": names[start[k] : start[k + 1]], **numbers}
    others = iter(tables)
    return [own.get(position) or next(others) for position in range(model.graph.factor_count)]
