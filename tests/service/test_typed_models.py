"""Typed factors through the client, jobs, the store and the command line."""

import csv
import io
import math

import pytest

import cumulant
from cumulant.formats import packed
from cumulant_service.client import Client
from tests.service.test_cli import answer, run, where  # noqa: F401
from tests.service.test_client import assert_same

BITS = [f"b{k}" for k in range(40)]
EVERY_TYPE = {
    "kind": "factor_graph",
    "scale": "energy",
    "variables": [{"name": name, "states": 2} for name in BITS] + [{"name": name, "states": 3} for name in "xy"],
    "factors": [
        *({"scope": [name], "values": [0, 0.1 * k - 1.05]} for k, name in enumerate(BITS)),
        {"type": "noisy_or", "scope": BITS[:9], "strengths": [0.3] * 8},
        {"type": "noisy_max", "scope": ["b0", "x"], "effects": [[[1, 0, 0], [0.2, 0.5, 0.3]]], "leak": [0.7, 0.3, 0]},
        {"type": "parity", "scope": BITS, "value": 1},
        {"type": "clause", "scope": BITS, "states": [1] * 40},
        {"type": "count", "scope": BITS[30:], "values": [0, 1, 0.5] + ["inf"] * 8},
        {"type": "all_different", "scope": ["x", "y"]},
        {"type": "sparse", "scope": ["x", "y"], "default": "inf", "entries": [[0, 1], [1, 2]], "values": [0.5, 2]},
    ],
}


@pytest.mark.parametrize(
    ("operation", "fields", "outputs"),
    [
        ("infer", {"outputs": ["beliefs", "log_evidence"], "beta": 0.5}, ["beliefs"]),
        ("infer_batch", {"cases": [{}, {"evidence": {"x": 1}}], "query": ["y"]}, ["counts"]),
        ("map", {"count": 2}, ["assignment"]),
        ("sample", {"count": 3}, ["samples"]),
        ("plan", {}, ["exact_fits"]),
    ],
)
def test_a_request_and_a_job_answer_as_the_library_does(server, operation, fields, outputs):
    model, fields = cumulant.from_dict(EVERY_TYPE), fields | {"evidence": {"b8": 1}}
    here = getattr(cumulant, operation)(model, **fields)
    with Client(server.url, trust_env=False) as remote:
        stored = remote.upload(model)
        assert packed.dumps(cumulant.read(remote.export(stored), "json")) == packed.dumps(model)
        for there in (getattr(remote, operation)(model, **fields), remote.submit(operation, stored, **fields).result()):
            assert_same(*([getattr(each, name) for name in outputs] for each in (there, here)))


def test_the_command_counts_a_formula_and_decodes_shots(tmp_path, where, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    (tmp_path / "long.cnf").write_text(f"p cnf 50 2\n{' '.join(map(str, range(1, 51)))} 0\nx1 -2 0\n")
    (tmp_path / "code.dem").write_text("error(0.1) D0 L0\nerror(0.1) D0 D1\nerror(0.1) D1\n")
    (tmp_path / "shots.csv").write_text("D0,D1\n1,0\n1,1\n")
    run("convert long.cnf long.json")
    for name in ("long.cnf", "long.json"):
        assert answer(f"infer {name} {where}")["log_z"]["estimate"] == pytest.approx(math.log(2**49 - 1))
    assert "factors[0], a clause over 50 variables" in run("convert long.cnf long.uai", code=2).stderr
    rows = csv.DictReader(io.StringIO(run(f"batch code.dem shots.csv -q L0 {where}").stdout))
    assert [float(row["P(L0=1)"]) for row in rows] == pytest.approx([0.9, 0.1])
