import numpy as np
import pytest

import cumulant
from cumulant.exact.circuit import cache
from cumulant.exact.planning import search
from cumulant.operations.outputs import log_evidence
from cumulant.solving.budget import OWNER
from cumulant.solving.driver import Driver
from tests.enumeration import grid_edges
from tests.families import spins


def lattice(side):
    edges = grid_edges(side, side)
    return spins(edges, np.linspace(-1, 1, len(edges)))


def test_a_question_with_little_memory_does_not_spoil_the_next():
    model, rows = lattice(17), {str(v): "1" for v in range(17 * 17) if v % 17 % 3 == 2}
    fields = {"evidence": rows, "outputs": ["log_evidence"]}
    starved = cumulant.infer(model, budget={"memory_mb": 0.3, "seconds": 1000, "gap": 1000}, **fields)
    assert not starved.log_evidence.exact and starved.diagnostics.stop != "exact"
    assert cumulant.infer(model, budget={"seconds": 100}, **fields).log_evidence.exact


def test_log_z_is_reused_only_if_its_run_had_as_much():
    model, bracket = lattice(2), cumulant.Bracket(0, 2)
    log_evidence._known[model] = {1.0: log_evidence._Known(bracket, cumulant.Budget(5, 100))}
    for budget, expected in (((5, 100), bracket), ((9, 100), None), ((1, 101), None), ((9, 101, 2), bracket)):
        assert log_evidence.remembered_log_z(model, 1.0, cumulant.Budget(*budget)) is expected


@pytest.mark.parametrize("first", [0.05, 0.3, 2])
def test_a_plan_for_little_memory_does_not_spoil_the_next(first):
    model = lattice(17)
    search.forget()
    fresh = cumulant.plan(model, budget={"seconds": 100})
    search.forget()
    cumulant.plan(model, budget={"memory_mb": first, "seconds": 100})
    later = cumulant.plan(model, budget={"seconds": 100})
    assert later.exact_fits and later.width <= fresh.width


def test_owners_share_no_circuit_and_no_plan(monkeypatch):
    graph = lattice(9).graph

    def as_owner(name, work):
        monkeypatch.setattr(OWNER, "_name", name)
        return work()

    assert as_owner("one", lambda: cache.network_for(graph, Driver(), cases=100)) is not None
    assert as_owner("one", lambda: cache.network_for(graph, Driver())) is not None
    assert as_owner("other", lambda: cache.network_for(graph, Driver())) is None
    one, again, other = (as_owner(name, lambda: search.record_of(graph, True)) for name in ("one", "one", "other"))
    assert one is again and one is not other
