"""Models that are narrow but long, or dense. `benchmarks/budgets.py --shapes` times them."""

import tracemalloc
from unittest import mock

import numpy as np
import orjson
import pytest

import cumulant
from benchmarks.budgets import many_states, path_edges, spins
from cumulant.exact.contraction import drawing
from cumulant.exact.planning import annealing
from cumulant.operations.outputs.writing import as_json

COUNT = 60_000


@pytest.mark.parametrize(
    "edges",
    [path_edges(COUNT), path_edges(COUNT) * [0, 1], np.arange(COUNT).reshape(-1, 2)],
    ids=["chain", "star", "pairs"],
)
def test_a_forest_is_sampled_with_no_search_and_no_work_in_python_for_each_tree(edges, monkeypatch):
    document = spins(COUNT, edges)
    monkeypatch.setattr(annealing, "anneal", None)
    with mock.patch.object(drawing, "_choose", wraps=drawing._choose) as choose:
        result = cumulant.sample(cumulant.from_dict(document), count=4, budget={"seconds": 600})
    assert result.exact and choose.call_count < 100
    x, expected = 2 * result.samples - 1, np.tanh(document["couplings"])
    slope = (x[:, edges[:, 0]] * x[:, edges[:, 1]]).mean(axis=0) @ expected / (expected @ expected)
    assert slope == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("output", ["factor_beliefs", "means", "entropy"])
def test_an_output_that_cannot_fit_is_refused_before_the_solve(output):
    model, reports = cumulant.from_dict(many_states()), []
    control = cumulant.Control(on_progress=reports.append)
    with pytest.raises(cumulant.BudgetTooSmall, match=rf"^budget\.memory_mb: the output {output}"):
        cumulant.infer(model, outputs=[output], budget={"seconds": 600, "memory_mb": 128}, control=control)
    assert not reports


def test_an_answer_that_cannot_be_written_in_time_is_refused():
    with pytest.raises(cumulant.BudgetTooSmall, match=r"^budget\.seconds: giving these outputs"):
        cumulant.infer(cumulant.from_dict(many_states()), outputs=["factor_beliefs"], budget={"seconds": 1})


@pytest.mark.parametrize("evidence", [None, {"0": 1}])
def test_the_moments_of_a_chain_with_many_states_keep_to_the_memory(evidence):
    document = many_states(1000)
    model, outputs = cumulant.from_dict(document), ["means", "entropy"]
    cumulant.infer(cumulant.from_dict(many_states(3)), outputs=outputs)  # so that imports are not counted
    tracemalloc.start()
    try:
        result = cumulant.infer(model, outputs=outputs, evidence=evidence, budget={"seconds": 600, "memory_mb": 96})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    theta = np.append(document["unary"], document["pairwise"])
    assert result.entropy.exact and peak < 96 * 2**20
    assert result.entropy.estimate == pytest.approx(result.log_z.estimate - theta @ result.means)


@pytest.mark.parametrize("shape", [(30_000, 2), (7001, 2, 3), (2, 30_000), (30_000, 1, 1)])
@pytest.mark.parametrize("first", [0.5, -np.inf])
def test_a_stack_of_tables_is_written_as_orjson_would(shape, first):
    tables = np.random.default_rng(0).random(shape)
    tables.flat[0] = first
    answer = {"a": tables, "b": {"c": None}, "d": (tables > 0.5).astype(np.int32)}
    assert as_json(answer) == orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY)
