"""What the client sends and gives back, with no server. `scripts/check_newest` runs these on the newest releases."""

import importlib
import json
import pkgutil

import httpx
import numpy as np
import pandas as pd
import pytest

import cumulant_service
from cumulant_service.client import Client

BRACKET = {"lower": 1.0, "upper": 1.0, "estimate": 1.0, "exact": True}
DIAGNOSTICS = {"stop": "exact", "exact_outputs": [], "seconds": 0.1, "warnings": [], "runs": []}
CONJUGATE = {"realizable": "interior", "entropy": BRACKET, "fenchel_young_gap": 0.0, "fenchel_young_bounds": BRACKET}


def answering(answer, sent):
    def handle(request):
        sent.append(json.loads(request.content))
        return httpx.Response(200, json=answer | {"diagnostics": DIAGNOSTICS})

    return Client("http://127.0.0.1", transport=httpx.MockTransport(handle))


@pytest.mark.parametrize(
    ("operation", "others", "arrays"),
    [
        ("infer", {"log_z": BRACKET}, {"means": [1, 2], "covariance": [[1, 0], [0, 1]], "belief_arrays": [[0, 1]]}),
        ("sample", {"exact": False}, {"samples": [[0, 1]], "log_weights": [0.5]}),
        ("conjugate", CONJUGATE, {"theta": [1, 2], "separating_direction": [0, 1]}),
    ],
)
def test_numbers_come_back_as_arrays(operation, others, arrays):
    result = getattr(answering(others | arrays, []), operation)("an id")
    for name, numbers in arrays.items():
        assert (2 * getattr(result, name)).tolist() == (2 * np.array(numbers)).tolist()


def test_numpys_strings_and_pandas_labels_are_sent():
    sent, factors = [], pd.Series({"yes": 2.0, "no": 0.5})
    question = {
        "evidence": pd.Series({"grass": "wet"}),
        "likelihoods": {np.str_("rain"): factors, "a": pd.Series([1, 2])},
    }
    client = answering({"log_z": BRACKET}, sent)
    client.answer("infer", "an id", **question, query=factors.index, outputs=None, budget={"seconds": 1})
    client.answer("infer_batch", "an id", cases=[question])
    expected = {"evidence": {"grass": "wet"}, "likelihoods": {"rain": {"yes": 2.0, "no": 0.5}, "a": [1, 2]}}
    assert sent[0] == expected | {"query": ["yes", "no"], "budget": {"seconds": 1}, "model_id": "an id"}
    assert sent[1]["cases"] == [expected]


def test_every_module_of_the_service_imports():
    names = [module.name for module in pkgutil.walk_packages(cumulant_service.__path__, "cumulant_service.")]
    run_on_import = ("__main__", "template")
    assert len([importlib.import_module(name) for name in names if not name.endswith(run_on_import)]) > 50
