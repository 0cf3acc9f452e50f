"""The form in which models are stored. Every version that was ever written must stay readable.

    b"CUMULANT", version (u4), header length (u4), JSON header, then each array, raw and aligned to 64 bytes

The header lists the arrays in order as `[name, type, length]`. Everything is little-endian. Equal models give equal
bytes, so a hash of them identifies the model.
"""

import struct
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from cumulant.errors import InvalidModel
from cumulant.model.graph import Graph
from cumulant.model.model import Model, Statistics
from cumulant.model.names import Names
from cumulant.model.typed import TypedFactors
from cumulant.model.typed_graph import with_typed

_MAGIC = b"CUMULANT"
_TABLES_ONLY, _WITH_TYPED = 1, 2  # the versions. A model that can be of the first is, and so keeps its hash.
_PREFIX = struct.Struct("<8sII")
_ALIGNMENT = 64
_TYPES = {
    "states": "<i4",
    "unary": "<f8",  # left out when it is all zeros
    "scope_start": "<i8",
    "scopes": "<i4",
    "table_of": "<i4",
    "weights": "<f8",
    "table_start": "<i8",
    "tables": "<f8",
    "unary_potentials": "<f8",
    "table_potentials": "<f8",
    "theta": "<f8",
    "statistic_of_factor": "<i4",
    "state_list_of": "<i4",  # each variable's place in the header's "state_lists"
    "typed_types": "<i4",  # from here on, the fields of `TypedFactors`. The graph's arrays have only the other factors.
    "typed_positions": "<i4",
    "typed_scope_start": "<i8",
    "typed_scopes": "<i4",
    "typed_number_start": "<i8",
    "typed_posted": "<f8",
}


def dumps(model: Model) -> bytes:
    return b"".join(pieces(model))


def pieces(model: Model) -> list[bytes | memoryview]:
    """`dumps` in pieces that share the model's memory, to hash or write without a copy."""
    graph, names, statistics = model.graph.plain, model.names, model.statistics
    state_lists: dict[tuple[str, ...] | None, int] = {}
    state_list_of = [
        state_lists.setdefault(None if states is None else tuple(states), len(state_lists))
        for states in names.states or ()
    ]
    contents = {name: getattr(graph, name, None) for name in _TYPES} | {
        "unary": graph.unary if graph.unary.any() else None,
        "unary_potentials": model.unary_potentials,
        "table_potentials": model.table_potentials,
        "theta": statistics and statistics.theta,
        "statistic_of_factor": statistics and statistics.of_factor,
        "state_list_of": state_list_of or None,
    }
    if (typed := model.graph.typed) is not None:
        contents |= {name: getattr(typed, name.removeprefix("typed_")) for name in _TYPES if name.startswith("typed_")}
    arrays = {name: np.ascontiguousarray(array, _TYPES[name]) for name, array in contents.items() if array is not None}
    header = orjson.dumps(
        {
            "kind": model.kind,
            "scale": model.scale,
            "domain": model.domain,
            "shared_table": model.shared_table,
            "constant": float(graph.constant),
            "warnings": model.warnings,
            "variables": names.variables,
            "state_lists": list(state_lists),
            "common_states": names.common_states,
            "statistics": statistics and statistics.names,
            "arrays": [[name, _TYPES[name], len(array)] for name, array in arrays.items()],
        },
        default=list,
    )
    result: list[bytes | memoryview] = [
        _PREFIX.pack(_MAGIC, _TABLES_ONLY if typed is None else _WITH_TYPED, len(header)),
        header,
    ]
    size = _PREFIX.size + len(header)
    for array in arrays.values():
        padding = -size % _ALIGNMENT
        result += [bytes(padding), array.view(np.uint8).data]
        size += padding + array.nbytes
    return result


def loads(buffer: Any) -> Model:
    """The model whose arrays are views of `buffer`, such as an mmap. It trusts the contents: never give it uploads."""
    try:
        magic, version, header_size = _PREFIX.unpack_from(buffer)
        if magic != _MAGIC:
            raise ValueError("it has the wrong first bytes")
        if version not in (_TABLES_ONLY, _WITH_TYPED):
            raise ValueError(f"it is of version {version}, which needs a newer Cumulant")
        offset = _PREFIX.size + header_size
        header = orjson.loads(memoryview(buffer)[_PREFIX.size : offset])
        arrays = {}
        for name, dtype, length in header["arrays"]:
            offset += -offset % _ALIGNMENT
            arrays[name] = np.frombuffer(buffer, dtype, length, offset)
            offset += arrays[name].nbytes
    except (ValueError, struct.error) as error:
        raise InvalidModel(f"The stored model cannot be read: {error}.") from None
    return _assemble(header, arrays)


def _assemble(header: dict[str, Any], arrays: dict[str, NDArray]) -> Model:
    graph = Graph(
        arrays["states"],
        arrays["unary"] if "unary" in arrays else np.zeros(arrays["states"].sum()),
        **{name: arrays[name] for name in ("scope_start", "scopes", "table_of", "weights", "table_start", "tables")},
        constant=header["constant"],
    )
    if typed := {name.removeprefix("typed_"): array for name, array in arrays.items() if name.startswith("typed_")}:
        graph = with_typed(graph, TypedFactors(graph.states, **typed, scale=header["scale"], power=1.0))
    states = statistics = None
    if "state_list_of" in arrays:
        states = list(map(header["state_lists"].__getitem__, arrays["state_list_of"].tolist()))
    if "theta" in arrays:
        statistics = Statistics(header["statistics"], arrays["theta"], arrays["statistic_of_factor"])
    return Model(
        header["kind"],
        header["scale"],
        graph,
        Names(graph.states, header["variables"], states, header["common_states"]),
        domain=header["domain"],
        shared_table=header["shared_table"],
        statistics=statistics,
        unary_potentials=arrays.get("unary_potentials"),
        table_potentials=arrays.get("table_potentials"),
        warnings=tuple(header["warnings"]),
    )
