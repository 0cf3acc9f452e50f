"""The benchmarks' formulas and our exact sums check each other, on small members of the wide families."""

import numpy as np
import pytest

from benchmarks.families import FAMILIES, generate


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_has_an_answer_and_its_formula_agrees(family):
    case = generate(family, {"protein": 4, "permanent": 6, "complete_potts": 7, "dimers": 40}.get(family, 16), seed=1)
    summed, stated = case._replace(formula=None).truth(600), case.truth(600)
    assert stated.log_z == pytest.approx(summed.log_z, abs=1e-5)
    assert stated.beliefs is None or np.allclose(stated.beliefs, summed.beliefs, atol=1e-5)
