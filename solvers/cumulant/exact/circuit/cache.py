"""Decides when a circuit pays, and keeps the ones that were built.

A structure is compiled once the questions asked of it would have paid for that, so a first question is never slowed by
much, and a model that is asked often soon answers from its circuit.
"""

import math
import threading
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache

from cumulant.exact.circuit.circuit import Circuit, build
from cumulant.exact.circuit.network import Network
from cumulant.exact.circuit.outline import compact
from cumulant.exact.planning.orders import greedy_order
from cumulant.exact.planning.plan import make_plan
from cumulant.model import slots
from cumulant.model.graph import Graph
from cumulant.model.lowering import SMALL_TABLE
from cumulant.model.typed_graph import TypedGraph
from cumulant.numerics.lanes import LANES
from cumulant.solving import costs
from cumulant.solving.budget import OWNER
from cumulant.solving.driver import Driver
from cumulant.solving.pausing import finish, while_patient

CACHE_BYTES = 256 * 2**20
_NETWORKS_KEPT = 2  # for each structure
_MOST_VARIABLES, _MOST_FACTORS, _MOST_BITS = 5000, 20_000, 28

_FIRST_CREDIT = 3e-3  # seconds that a first question may spend on a circuit, which later ones may repay
_BUILD_BYTES_PER_ENTRY = 64
_BUILD_SHARE = 1 / 3  # of the time left: the rest must do without a circuit if the build is given up
_ORDER_SHARE, _MOST_ORDER_SECONDS = 1 / 8, 0.25  # of the build's time: more orders find smaller circuits
_WORTH_REBUILDING = 0.8  # of the last size: so a circuit built in haste does not slow a later batch
_ORDER_NOISE = 0.3  # in every order but the first: more explores further from the greedy one

Key = tuple[bytes, ...]


@dataclass(eq=False)
class _Structure:
    key: Key
    questions: int = 0
    attempts: int = 0  # at an order
    size: float = 0  # the entries of the best order's tables; infinite if no circuit will be built
    built_size: float = math.inf  # the same, when a circuit was last built
    order: np.ndarray | None = None
    circuit: Circuit | None = None
    networks: WeakKeyDictionary[Graph, Network] = field(default_factory=WeakKeyDictionary)

    def nbytes(self) -> int:
        held = 0 if self.circuit is None else self.circuit.nbytes + 8 * _NETWORKS_KEPT * self.circuit.entries
        return 2000 + 2 * sum(map(len, self.key)) + held


_lock = threading.Lock()
_keys: WeakKeyDictionary[Graph, Key] = WeakKeyDictionary()
_structures: LRUCache[Key, _Structure] = LRUCache(CACHE_BYTES, getsizeof=_Structure.nbytes)


def network_for(graph: Graph, driver: Driver, cases: int = 1) -> Network | None:
    """The graph's network, if it is the quicker way to answer `cases` at once and fits the budget."""
    if (structure := _structure_of(graph)) is None:
        return None
    structure.questions += cases
    question = costs.question(graph)
    if structure.circuit is None or cases > LANES:
        _compile(structure, graph, _FIRST_CREDIT + structure.questions * question, math.inf, driver)
    if (circuit := _if_it_fits(structure.circuit, driver)) is None:
        return None
    network = structure.networks.get(graph)
    passes = 0.8 * -(-cases // LANES) + 1.5 * (network is None)  # over each tile, and for the constants
    if passes * circuit.entries * costs.GATHERED_ENTRY > cases * question:
        return None
    if network is None:
        if len(structure.networks) >= _NETWORKS_KEPT:
            structure.networks.clear()
        network = structure.networks[graph] = Network(circuit, graph)
    return network


def circuit_for(graph: Graph, driver: Driver, most_entries: float) -> Circuit | None:
    """For many passes under changing weights."""
    if (structure := _structure_of(graph)) is None:
        return None
    _compile(structure, graph, math.inf, most_entries, driver)
    circuit = _if_it_fits(structure.circuit, driver)
    return circuit if circuit is not None and circuit.entries <= most_entries else None


def _if_it_fits(circuit: Circuit | None, driver: Driver) -> Circuit | None:
    half = driver.budget.memory_mb * 2**19
    return circuit if circuit and circuit.nbytes + 8 * circuit.entries + circuit.workspace_bytes <= half else None


def _structure_of(graph: Graph) -> _Structure | None:
    if graph.variable_count > _MOST_VARIABLES or graph.factor_count > _MOST_FACTORS:
        return None
    if isinstance(graph, TypedGraph) and not (graph.can_expand and graph.typed_sizes.max() <= SMALL_TABLE):
        return None
    key = _keys.get(graph)
    if key is None:
        zeros = (np.packbits(values == -np.inf) for values in (graph.unary, graph.tables))
        arrays: tuple[np.ndarray, ...]
        arrays = (graph.states, graph.scope_start, graph.scopes, graph.table_of, graph.table_start, *zeros)
        key = _keys[graph] = tuple(array.tobytes() for array in arrays)
    key = (OWNER.get().encode(), *key)
    with _lock:
        if key not in _structures:
            _structures[key] = _Structure(key)
        return _structures[key]


def _compile(structure: _Structure, graph: Graph, seconds: float, most: float, driver: Driver) -> None:
    """Build a circuit of at `most` so many entries in `seconds`, unless the structure has one nearly as small."""
    seconds = min(seconds, _BUILD_SHARE * driver.seconds_left()) - costs.CIRCUIT_VARIABLE * graph.variable_count
    memory = min(driver.budget.memory_mb * 2**20, 2 * CACHE_BYTES)
    most = min(most, seconds / costs.CIRCUIT_ENTRY, memory / _BUILD_BYTES_PER_ENTRY)
    if graph.entry_start[-1] + len(graph.unary) > most or structure.size == math.inf:
        return
    _improve_order(structure, graph, seconds, driver)
    if structure.order is None or structure.size > min(most, _WORTH_REBUILDING * structure.built_size):
        return
    building = build(compact(graph, structure.order), graph, slots.logs(graph) > -np.inf)
    circuit = finish(while_patient(building, lambda: not driver.interruption()))
    if not driver.interruption():
        structure.built_size = structure.size
    if circuit is not None and circuit.nbytes + 8 * _NETWORKS_KEPT * circuit.entries < CACHE_BYTES / 2:
        structure.circuit, structure.networks = circuit, WeakKeyDictionary()
        with _lock:
            _structures[structure.key] = structure  # counts its new size


def _improve_order(structure: _Structure, graph: Graph, seconds: float, driver: Driver) -> None:
    """Try more greedy orders, while they cost little beside what a smaller circuit would save."""
    each = costs.greedy_order(graph)
    while not driver.interruption():
        attempt = structure.attempts
        worth = min(_ORDER_SHARE * seconds, 3 * costs.CIRCUIT_ENTRY * structure.size, _MOST_ORDER_SECONDS)
        if attempt and attempt * each > worth:
            return
        structure.attempts += 1
        order = greedy_order(graph, _MOST_BITS, _ORDER_NOISE if attempt else 0.0, attempt)
        if order is None and not attempt:
            structure.size = math.inf
            return
        size = math.inf if order is None else 2 ** make_plan(graph, order).total_bits
        if size < structure.size or not attempt:
            structure.order, structure.size = order, size
