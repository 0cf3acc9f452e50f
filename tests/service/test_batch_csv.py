"""A batch's CSV, where the time did not reach every output of every case."""

import pytest

from cumulant_service.http.batch_csv import BatchCsv

LOG_Z = {"lower": 1, "upper": 1, "estimate": 1, "exact": True, "error": 0}
WHOLE = {"log_z": LOG_Z, "information": {"a": 0.5, "b": 0}, "diagnostics": {"exact_outputs": ["log_z", "information"]}}
SHORT = {"log_z": LOG_Z, "diagnostics": {"exact_outputs": ["log_z"], "errors": {"information": None}}}
FAILED = {"problem": {"code": "not_attempted"}}


def written(cases, **options):
    table = BatchCsv(**options)
    return ("".join(table.add([case]) for case in cases) + table.end()).splitlines()


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_an_output_that_a_case_lacks_has_empty_cells(order):
    rows = ["exact,1,1,1,0.5,0,0,0", "approximate,1,1,1,,,0,", "not_attempted,,,,,,,"]
    assert written([(WHOLE, SHORT, FAILED)[k] for k in order], errors=True) == [
        "id,status,log_z_lower,log_z_upper,log_z_estimate,I(a),I(b),log_z_error,information_error",
        *(f"{number},{rows[k]}" for number, k in enumerate(order, 1)),
    ]


def test_no_case_is_exact_without_an_output_that_none_has():
    assert written([FAILED, SHORT])[1:] == ["1,not_attempted,,,", "2,approximate,1,1,1"]
