import decimal
import math
from unittest import mock

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cumulant.errors import InvalidRequest
from cumulant.formats import json_text, text
from cumulant.formats.document import parse_json


def assert_read_as_python_does(words):
    expected = np.array([float(word) for word in words])
    assert text.scan(" ".join(words).encode()).tobytes() == expected.tobytes()


def test_doubles_of_every_size_are_rounded_correctly():
    random = np.random.default_rng(0)
    values = random.integers(0, 2**64, 20_000, np.uint64).view(np.float64)
    values = [*values[np.isfinite(values)].tolist(), *random.random(20_000).tolist()]
    for pattern in ("{!r}", "{:.6e}", "{:.15e}", "{:.18e}", "{:.30e}"):
        assert_read_as_python_does([pattern.format(value) for value in values])


def test_decimals_at_and_beside_a_tie_are_rounded_correctly():
    random, words = np.random.default_rng(1), []
    with decimal.localcontext(prec=800):
        for value in (random.random(3000) * 10.0 ** random.integers(-30, 30, 3000)).tolist():
            tie = (decimal.Decimal(value) + decimal.Decimal(math.nextafter(value, math.inf))) / 2
            words += [str(tie), str(tie.next_plus()), *(f"{tie:.{digits}e}" for digits in (16, 17, 18, 19, 25))]
    assert_read_as_python_does([*words, *map(str, range(2**53, 2**53 + 9)), "-0", "+.5", "5.", "0e999", "5e-324"])


@pytest.mark.parametrize("word", [".", "-", "1e", "1e+", "e5", "1.2.3", "1-2", "0x10", "1_0", "inf", "1e999", "١"])
def test_what_is_no_number(word):
    with pytest.raises(text.BadNumber) as raised:
        text.scan(f"1 {word} 2".encode())
    assert raised.value.offset == 2


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | np.ndarray | json_text.Runs):
        return [plain(item) for item in value]
    return float(value) if value in ("inf", "-inf") or type(value) is int else value


def outcome(data, run_bytes):
    try:
        with mock.patch.object(json_text, "RUN_BYTES", run_bytes):
            return plain(parse_json(data))
    except InvalidRequest:
        return "refused"


KEYS = st.sampled_from(
    ["model", "factors", "values", "unary", "statistics", "terms", "cases", "data", "rows", 'a"],\\']
)
LEAVES = (
    st.floats(allow_nan=False, allow_infinity=False) | st.integers(-99, 2**63) | st.sampled_from(["inf", "-inf", "]é"])
)
GRIDS = st.integers(1, 3).flatmap(lambda k: st.lists(st.lists(LEAVES, min_size=k, max_size=k), max_size=4))
VALUES = st.recursive(
    LEAVES | GRIDS, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner), max_leaves=8
)


@settings(max_examples=150, deadline=None)
@given(st.dictionaries(KEYS, VALUES), st.booleans(), st.integers(1, 40))
def test_parsing_in_runs_agrees_with_parsing_whole(document, indented, run_bytes):
    data = orjson.dumps(document, option=orjson.OPT_INDENT_2 * indented)
    assert outcome(data, run_bytes) == plain(document)


def test_parsing_in_runs_refuses_what_is_no_json():
    data = b'{"model":{"unary":[[1.5,-20],[0,"-inf"]],"factors":[{"values":[1e-300,0.5]},{"a":"b"},{}]}, "x":[1]}'
    for at in range(len(data)):
        for inserted in [b"", *(bytes([byte]) for byte in b'[]{},:"0.+-e \\\x0b')]:
            for changed in (data[:at] + inserted + data[at:], data[:at] + inserted + data[at + 1 :]):
                assert outcome(changed, 4) == outcome(changed, 10**6), changed


@settings(max_examples=100, deadline=None)
@given(st.integers(1, 60), st.slices(40))
def test_any_slice_of_a_list_in_runs_is_the_whole_list_s(run_bytes, wanted):
    cases = [{"id": index} for index in range(40)]
    with mock.patch.object(json_text, "RUN_BYTES", run_bytes):
        runs = parse_json(orjson.dumps({"cases": cases}))["cases"]
        assert isinstance(runs, json_text.Runs)
        assert runs[wanted] == cases[wanted] and runs[-3] == cases[-3]


@pytest.mark.parametrize("cell", [1, 0.5, 2**40, "inf", None, True])
def test_a_large_table_s_rows_are_an_array_only_if_all_are_positions(cell):
    rows = [[0, -1]] * 20_000 + [[1, cell]]
    read = parse_json(orjson.dumps({"data": {"rows": rows}}))["data"]["rows"]
    assert isinstance(read, np.ndarray) == (type(cell) is int and cell == 1)
    assert orjson.dumps(read, option=orjson.OPT_SERIALIZE_NUMPY) == orjson.dumps(rows)


def test_a_large_body_has_arrays_and_errors_keep_their_place():
    rows = b",\n".join([b"[0.5, 2]"] * 20_000)
    unary = parse_json(b'{"model": {"unary": [%b]}}' % rows)["model"]["unary"]
    assert unary.shape == (20_000, 2) and unary[-1].tolist() == [0.5, 2]
    with pytest.raises(InvalidRequest, match=r"^line 20001, column 5:"):
        parse_json(b'{"model": {"unary": [%b,\n[1, x]]}}' % rows)
