import itertools

import pytest

import cumulant
from cumulant.formats.drawing import layout
from tests.families import spins


def chain(count):
    factors = [{"scope": [str(k - 1), str(k)], "values": [0.5] * 4} for k in range(1, count)]
    variables = [{"name": str(k), "states": 2} for k in range(count)] + [{"name": "alone", "states": 9}]
    roots = [{"scope": ["0"], "values": [0.5, 0.5]}, {"scope": ["alone"], "values": [1] + [0] * 8}]
    return cumulant.from_dict({"kind": "bayesian_network", "variables": variables, "factors": factors + roots})


def test_boxes_lie_apart_within_the_drawing_with_causes_to_the_left():
    drawn = layout(chain(5))
    boxes = {box["name"]: box for box in drawn["nodes"]}
    assert len(drawn["edges"]) == 4
    assert all(boxes[str(k)]["left"] < boxes[str(k + 1)]["left"] for k in range(4))
    for one, other in itertools.permutations(boxes.values(), 2):
        assert 0 < one["left"] < drawn["width"] - one["width"] and 0 < one["top"] < drawn["height"] - one["height"]
        assert not (0 <= other["left"] - one["left"] < one["width"] and 0 <= other["top"] - one["top"] < one["height"])


def test_a_large_network_is_drawn_only_around_a_variable():
    model = chain(2000)
    assert [box["name"] for box in layout(model, "1000")["nodes"]] == [str(k) for k in range(989, 1012)]
    assert [box["name"] for box in layout(model, "alone")["nodes"]] == ["alone"]
    with pytest.raises(cumulant.TooLarge, match="around"):
        layout(model)


def test_only_a_network_has_a_layout():
    with pytest.raises(cumulant.InvalidRequest, match="of the kind ising"):
        layout(spins([[0, 1]], [1.0]))
