"""Large arrays are worked on a chunk at a time, and nothing may depend on where the chunks end."""

import numpy as np
import pytest

import cumulant
from benchmarks import generated
from cumulant import formats
from cumulant.errors import InvalidModel
from cumulant.formats import packed
from cumulant.model.graph import shape_classes
from cumulant.numerics import ragged


@pytest.mark.parametrize(("kind", "format"), generated.FILES)
def test_models_and_answers_are_the_same_in_small_chunks(kind, format, monkeypatch):
    data = generated.grid_file(kind, format, 5, 6)

    def solved():
        model = formats.read(data, format)
        return packed.dumps(model), cumulant.infer(model, method="bethe", outputs=["belief_arrays"])

    stored, whole = solved()
    monkeypatch.setattr(ragged, "_CHUNK", 7)
    stored_again, chunked = solved()
    assert stored_again == stored
    assert chunked.log_z.estimate == pytest.approx(whole.log_z.estimate, abs=1e-9)
    np.testing.assert_allclose(chunked.belief_arrays, whole.belief_arrays, atol=1e-9)


@pytest.mark.parametrize(
    ("format", "text", "message"),
    [
        ("uai", "MARKOV 2 2 2 3 1 0 1 0\n2 1 1\n2 1 1 2 1 1 4 1 1 1 1", "line 2: factor 2: the variable '1' is in"),
        ("uai", "MARKOV 2 2 2 3 1 0 1 0\n1 5\n2 1 1 2 1 1 2 1 1", "line 2: factor 2 names variable 5"),
        ("uai", "MARKOV 2 2 2 3 1 0 1 0 1 1\n2 1 1 2 1 1\n3 1 1 1", "line 3: the scope of factor 2 gives 2"),
        ("fg", "3\n1 0 2 0\n1 1 2 0\n1 0 3 0", "line 4: variable 0 has 3 states here, but had 2"),
        ("fg", "3\n1 0 2 0\n1 1 2 0\n1 0 2 1 2 1", "line 4: the factor has no entry 2"),
    ],
)
def test_a_fault_in_a_later_chunk_is_placed(format, text, message, monkeypatch):
    monkeypatch.setattr(ragged, "_CHUNK", 2)
    with pytest.raises(InvalidModel, match=message):
        formats.read(text.encode(), format)


def test_equal_rows_share_a_class_numbered_by_first_appearance():
    random = np.random.default_rng(0)
    start = ragged.starts(random.integers(0, 4, 5000))
    values, tags = random.integers(0, 12, start[-1]), random.integers(0, 3, 5000)
    seen = {}
    expected = [
        seen.setdefault((tag, *row), len(seen)) for tag, row in zip(tags, np.split(values, start[1:-1]), strict=True)
    ]
    first, classes = ragged.distinct_rows(values, start, tags)
    assert classes.tolist() == expected
    assert first.tolist() == np.unique(expected, return_index=True)[1].tolist()

    states, scopes = np.full(12, 3, np.int32), values.astype(np.int32)
    np.testing.assert_equal(
        shape_classes(states, start, scopes, tags), ragged.distinct_rows(states[scopes], start, tags)
    )
