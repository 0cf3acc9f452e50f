"""Models from the fields that a user posts. Lists and NumPy arrays are both accepted."""

import bisect
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cumulant import limits
from cumulant.errors import InvalidModel, TooLarge
from cumulant.model import coupling_matrices, declarations, fields, networks, scales, typed_fields
from cumulant.model.fields import shown
from cumulant.model.graph import Graph, distinct_tables
from cumulant.model.model import Domain, Model, Scale, Statistics
from cumulant.model.names import Names
from cumulant.model.typed_graph import with_typed
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Ints, Longs

_LOG_SCALES = ("log", "energy")
_DOMAINS = {"spin": (-1.0, 1.0), "binary": (0.0, 1.0)}
_MEANINGS = {
    "scale": ' A number v is the factor v on "potential", exp(v) on "log" and exp(-v) on "energy".',
    "domain": ' Use "spin" for x in {-1, +1}, or "binary" for x in {0, 1}.',
}


def ising(*, scale: Scale, domain: Domain, fields: Any, edges: Any = (), couplings: Any = ()) -> Model:
    """w(x) = exp(Σ hᵢxᵢ + Σ Jᵢⱼxᵢxⱼ) on the scale "log", and its reciprocal on "energy". The sum takes each pair once.

    With no `edges`, `couplings` may be the matrix J: symmetric or triangular, and dense or SciPy's sparse.
    """
    scales.check_scale(scale, _LOG_SCALES)
    if not isinstance(domain, str) or domain not in _DOMAINS:
        raise InvalidModel(f"domain: cannot be {shown(domain)}.{_MEANINGS['domain']}")
    _check_lengths("fields", fields, edges=edges, couplings=couplings)
    h = _parameters(fields, "fields", None, "variable")
    if coupling_matrices.is_matrix(couplings):
        edges, couplings = coupling_matrices.as_edges(couplings, edges, len(h))
    ends = _edges(edges, len(h))
    weights = _parameters(couplings, "couplings", len(ends), "edge")
    weights *= scales.sign(scale)
    x = np.array(_DOMAINS[domain])
    unary = np.empty((len(h), 2))
    for state in range(2):
        np.multiply(h, scales.sign(scale) * x[state], out=unary[:, state])
    graph = _edge_graph(unary, ends, np.outer(x, x)[None], np.zeros(len(ends), np.int32), weights)
    names = Names(graph.states, common_states=("-1", "1") if domain == "spin" else None)
    return Model("ising", scale, graph, names, domain=domain)


def pairwise(*, scale: Scale, unary: Any, edges: Any = (), pairwise: Any = (), weights: Any = None) -> Model:
    """Variables with K states each, and one K × K table for all edges or one for each. `weights` scale log-tables."""
    scales.check_scale(scale)
    _check_lengths("unary", unary, edges=edges, weights=weights)
    rows, tables = fields.numbers(unary, "unary"), fields.numbers(pairwise, "pairwise")
    if rows.ndim != 2 or rows.size == 0:
        raise InvalidModel("unary: must have a row for each variable, with a number for each of its states.")
    ends, k = _edges(edges, len(rows)), rows.shape[1]
    shared = tables.shape == (k, k)
    if not shared and tables.shape != (len(ends), k, k) and (tables.size or len(ends)):
        raise InvalidModel(
            f"pairwise: must be one {k} x {k} table, or one for each of the {len(ends)} edges, "
            f"not of shape {list(tables.shape)}."
        )
    log_unary = scales.log_weights(rows, scale, lambda at: fields.indexed("unary", rows.shape, at))
    logs = scales.log_weights(tables, scale, lambda at: fields.indexed("pairwise", tables.shape, at))
    logs = logs.reshape(-1, k, k)
    table_of = np.zeros(len(ends), np.int32) if shared else np.arange(len(ends), dtype=np.int32)
    if weights is None:
        powers = np.ones(len(ends))
    else:
        powers = _parameters(weights, "weights", len(ends), "edge")
        hard = np.logical_or.reduce(np.isinf(logs), axis=(1, 2))[table_of]
        fields.refuse(hard & (powers < 0), powers, "weights", "must be at least 0 on a table with an impossible entry")
        largest = np.abs(logs, out=np.zeros_like(logs), where=logs > -np.inf).max(axis=(1, 2))  # one, or one an edge
        _check_products(largest, powers, "weights")
        if (removed := hard & (powers == 0)).any():  # 0 times -inf must be 0
            table_of[removed] = len(logs)
            logs = np.concatenate([logs, np.zeros((1, k, k))])
    graph = _edge_graph(log_unary, ends, logs, table_of, powers)
    model = Model("pairwise", scale, graph, Names(graph.states), shared_table=shared)
    if scale == "potential":
        return replace(model, unary_potentials=rows.ravel(), table_potentials=tables.ravel())
    return model


@fields.without_collections()
def factor_graph(*, scale: Scale, variables: Any, factors: Any = ()) -> Model:
    """`variables` are {"name", "states"}. `factors` are {"scope", "values"}: nested, or the last variable fastest.

    A factor with a "type" has that type's fields in place of "values".
    """
    scales.check_scale(scale)
    names = declarations.variables(variables)
    typed = [
        (k, factor) for k, factor in enumerate(fields.sequence(factors, "factors")) if typed_fields.has_type(factor)
    ]
    if not typed:
        return _posted_factors(names, factors, scale, "factors[{}]".format)
    positions = np.delete(np.arange(len(factors)), [k for k, _ in typed]).tolist()
    model = _posted_factors(names, [factors[k] for k in positions], scale, lambda k: f"factors[{positions[k]}]")
    return with_typed_factors(model, typed)


def with_typed_factors(model: Model, factors: Sequence[tuple[int, Any]]) -> Model:
    """A model of tables, with these (position, typed factor) among them. The positions rise."""
    return replace(model, graph=with_typed(model.graph, typed_fields.read(model.names, factors, model.scale)))


def bayesian_network(*, variables: Any, factors: Any = ()) -> Model:
    """A `factor_graph` of probabilities, in which each variable is last in one scope, after its parents."""
    return networks.checked(factor_graph(scale="potential", variables=variables, factors=factors))


@fields.without_collections()
def exponential_family(*, scale: Scale, variables: Any, statistics: Any, theta: Any) -> Model:
    """w(x) = exp(θ·T(x)) on the scale "log". `statistics` are {"name", "terms"}, and each is the sum of its terms."""
    scales.check_scale(scale, _LOG_SCALES)
    names = declarations.variables(variables)
    labels: list[str] = []
    terms: list[Any] = []
    start = [0]
    for index, statistic in enumerate(fields.sequence(statistics, "statistics")):
        path = f"statistics[{index}]"
        terms.extend(fields.sequence(fields.record(statistic, path, ["terms"], ["name"])["terms"], f"{path}.terms"))
        labels.append(declarations.name(statistic.get("name", str(index)), f"{path}.name"))
        start.append(len(terms))

    def path_of(term: int) -> str:
        index = bisect.bisect_right(start, term) - 1
        return f"statistics[{index}].terms[{term - start[index]}]"

    graph = _posted_factors(names, terms, "log", path_of).graph
    declarations.check_distinct(labels, "statistics")
    parameters = _parameters(theta, "theta", len(labels), "statistic")
    largest = ragged.reduce_rows(np.maximum, np.abs(graph.tables), graph.table_start)[graph.table_of]
    if graph.has_zeros:
        raise InvalidModel(f"{path_of(int(largest.argmax()))}.values: a statistic must be finite.")
    _check_products(ragged.reduce_rows(np.maximum, largest, np.array(start)), parameters, "theta")
    of_factor = ragged.row_of(np.array(start))
    graph = replace(graph, weights=scales.sign(scale) * parameters[of_factor])
    return Model("exponential_family", scale, graph, names, statistics=Statistics(labels, parameters, of_factor))


_BUILDERS: dict[str, Callable[..., Model]] = {
    builder.__name__: builder for builder in (factor_graph, bayesian_network, ising, pairwise, exponential_family)
}


def from_dict(document: Mapping[str, Any], path: str = "") -> Model:
    """A model from its JSON form. `path` is where that sits in a larger document, for error messages."""
    if not isinstance(document, Mapping):
        raise InvalidModel(f"{path or 'model'}: must be an object with kind and scale, not {shown(document)}.")
    try:
        if (kind := document.get("kind")) is None:
            hint = ' Give the model itself, not inside "model".' * ("model" in document)
            raise InvalidModel(f"kind: is required, and is one of {', '.join(_BUILDERS)}.{hint}")
        if not isinstance(kind, str) or kind not in _BUILDERS:
            raise InvalidModel(f"kind: must be one of {', '.join(_BUILDERS)}, not {shown(kind)}.")
        parameters = inspect.signature(_BUILDERS[kind]).parameters
        given = {key: value for key, value in document.items() if key != "kind"}
        for key in given.keys() - parameters.keys():
            raise InvalidModel(f"{str(key)[:80]}: unknown field. The fields of {kind} are {', '.join(parameters)}.")
        for key, parameter in parameters.items():
            if parameter.default is parameter.empty and key not in given:
                raise InvalidModel(f"{key}: is required.{_MEANINGS.get(key, '')}")
        return _BUILDERS[kind](**given)
    except (InvalidModel, TooLarge) as error:
        raise type(error)(f"{path}.{error.detail}" if path else error.detail) from None


def packed_factor_graph(
    names: Names, scope_start: Longs, scopes: Ints, values: Floats, scale: Scale,
    place: Callable[[int], str] = "factors[{}]".format,
    entry: Callable[[int, int], str] = ", entry {1} of its values".format,
) -> Model:  # fmt: skip
    """A factor graph from its scopes and its flat tables, one after another, whose sizes the caller has checked.

    `place` names where a factor came from, and `entry` goes on to a position in its table.
    Equal tables are stored once.
    """
    states = names.counts
    declarations.check_sizes(states, len(scope_start) - 1, len(values))
    check_scopes(names, scope_start, scopes, place)
    values, table_start, table_of = distinct_tables(states, scope_start, scopes, values)

    def entry_place(position: int) -> str:
        table = np.searchsorted(table_start, position, "right") - 1
        factor = int((table_of == table).argmax())
        return place(factor) + entry(factor, position - table_start[table])

    tables = scales.log_weights(values, scale, entry_place)
    graph = Graph(
        states, np.zeros(states.sum()), scope_start, scopes, table_of, np.ones(len(table_of)), table_start, tables
    )
    return Model("factor_graph", scale, graph, names, table_potentials=values if scale == "potential" else None)


def check_scopes(names: Names, scope_start: Longs, scopes: Ints, place: Callable[[int], str]) -> None:
    arity = ragged.lengths_of(scope_start)
    if arity.max(initial=0) > limits.MAX_ARITY:
        raise TooLarge(f"{place(int(arity.argmax()))}: a scope may have at most {limits.MAX_ARITY} variables.")
    for part in ragged.chunks(len(arity)):
        start = scope_start[part.start : part.stop + 1]
        members = scopes[start[0] : start[-1]]
        for distance in range(1, arity[part].max()):
            slots = start[0] + np.flatnonzero(members[distance:] == members[:-distance])
            rows = np.searchsorted(start, slots, "right") - 1
            if (repeated := slots + distance < start[rows + 1]).any():
                factor, name = part.start + int(rows[repeated][0]), shown(names.variable(scopes[slots[repeated][0]]))
                raise InvalidModel(f"{place(factor)}: the variable {name} is in its scope twice.")


def _posted_factors(names: Names, factors: Sequence[Any], scale: Scale, path_of: Callable[[int], str]) -> Model:
    def entry(factor: int, position: int) -> str:
        return fields.indexed(".values", fields.flatten(factors[factor]["values"], "")[1], position)

    return packed_factor_graph(names, *declarations.factors(names, factors, path_of), scale, path_of, entry)


def _check_lengths(path: str, per_variable: Any, **per_edge: Any) -> None:
    """Before any copy is made, as a small npz file can hold a vast array of bytes."""
    lengths = [(path, per_variable, limits.MAX_VARIABLES, "variables")]
    lengths += [(name, value, limits.MAX_FACTORS, "edges") for name, value in per_edge.items()]
    for name, value, limit, what in lengths:
        if fields.is_sequence(value) and len(value) > limit:
            raise TooLarge(f"{name}: the model has {len(value):,} {what}, and the limit is {limit:,}.")


def _parameters(value: Any, path: str, count: int | None, per: str) -> Floats:
    array = fields.vector(value, path, count, per)
    most = limits.MAX_LOG_WEIGHT
    fields.refuse((array > most) | (array < -most), array, path, f"must lie within ±{most:g}")
    return array


def _check_products(largest: Floats, weights: Floats, path: str) -> None:
    rule = f"must keep the log-weights that it scales within ±{limits.MAX_LOG_WEIGHT:g}"
    if largest.max(initial=0) * max(weights.max(initial=0), -weights.min(initial=0)) > limits.MAX_LOG_WEIGHT:
        fields.refuse(largest * np.abs(weights) > limits.MAX_LOG_WEIGHT, weights, path, rule)


def _edges(value: Any, variable_count: int) -> NDArray[np.int32]:
    ends = fields.positions(value, "edges", variable_count, "variables")
    if ends.shape != (0,) and ends.shape[1:] != (2,):
        raise InvalidModel("edges: must be a list of pairs, such as [[0, 1], [1, 2]].")
    ends = ends.reshape(-1, 2)
    if (loops := ends[:, 0] == ends[:, 1]).any():
        raise InvalidModel(f"edges[{loops.argmax()}]: joins the variable {ends[loops.argmax(), 0]} to itself.")
    return ends


def _edge_graph(unary: NDArray, ends: NDArray, tables: NDArray, table_of: Ints, weights: Floats) -> Graph:
    k = unary.shape[1]
    states = np.full(len(unary), k, np.int32)
    declarations.check_sizes(states, len(ends), tables.size)
    scope_start, table_start = np.arange(0, 2 * len(ends) + 1, 2), np.arange(0, tables.size + 1, k * k)
    return Graph(states, unary.ravel(), scope_start, ends.ravel(), table_of, weights, table_start, tables.ravel())
