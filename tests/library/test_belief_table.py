import json

import numpy as np
import pytest

from cumulant.errors import BoundsCrossed
from cumulant.model.names import Names
from cumulant.operations.outputs.belief_table import BeliefTable

MIXED, BINARY = np.array([2, 3, 1], np.int32), np.full(3, 2, np.int32)


@pytest.mark.parametrize(
    "names",
    [
        Names(MIXED),
        Names(BINARY),
        Names(BINARY, common_states=["-1", "1"]),
        Names(MIXED, ['a"\0', "é,\1", "%b"], [["x\n", "\0"], None, ["null"]]),
    ],
)
@pytest.mark.parametrize("variables", [None, [2, 0], []])
@pytest.mark.parametrize("row", [(), (2,)])
def test_json_and_mapping_hold_the_array(names, variables, row):
    chosen = range(3) if variables is None else variables
    array = np.random.default_rng(0).random((sum(names.counts[v] for v in chosen), *row)) ** 40
    values = iter(array.tolist())
    expected = {names.variable(v): {state: next(values) for state in names.states_of(v)} for v in chosen}
    table = BeliefTable(names, None if variables is None else np.array(variables, np.int32), array)
    assert table == expected
    assert list(json.loads(table.json()).items()) == list(expected.items())


def test_a_variable_outside_the_query_is_missing():
    table = BeliefTable(Names(BINARY), np.array([1]), np.array([0.25, 0.75]))
    assert "1" in table
    assert not any(name in table for name in ("0", "7", 1))


def test_nan_is_never_written():
    with pytest.raises(BoundsCrossed):
        BeliefTable(Names(BINARY), np.array([1]), np.array([np.nan, 1])).json()
