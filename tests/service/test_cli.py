import csv
import gzip
import io
import json
import math
import os
import pty
import re
import shlex
import signal
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import cumulant
from benchmarks.serving import free_port
from cumulant_service.cli import app, display
from cumulant_service.cli.spreadsheets import read_cases
from tests.library.test_formats import GARDEN, MODELS
from tests.library.test_saved_files import FILES

WET = GARDEN[..., 2]


@pytest.fixture(autouse=True)
def among_the_models(monkeypatch):
    monkeypatch.chdir(MODELS)
    monkeypatch.delenv("CUMULANT_URL", raising=False)


@pytest.fixture(params=["here", "on a server"])
def where(request):
    return "" if request.param == "here" else f"--url {request.getfixturevalue('server').url}"


def run(line, code=0, **options):
    done = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False, **options)
    assert done.exit_code == code, done.output
    return done


def answer(line):
    return json.loads(run(f"{line} --json").stdout)


def rows(line):
    return list(csv.DictReader(io.StringIO(run(line).stdout)))


def test_help_does_not_load_the_library():
    script = "import sys, cumulant_service.cli; print({'numpy', 'pydantic', 'httpx', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_table_for_people(where):
    text = run(f"infer garden.bif -e grass=wet -q rain {where}").stdout
    assert f"log Z  {math.log(WET.sum()):.10g} (exact)" in text
    assert f"yes    {WET[:, 1].sum() / WET.sum():.6f}" in text and "season" not in text


def test_every_sort_of_evidence(where):
    found = answer(
        f"infer garden.net -e season=spring,autumn --likelihood rain=0.5,2 --evidence-file garden.uai.evid {where}"
    )
    assert found["log_z"]["estimate"] == pytest.approx(math.log((WET[[0, 2]] * [[0.5], [2]]).sum()))


def test_names_that_hold_commas_and_equals_signs():
    model = {"kind": "factor_graph", "scale": "log", "variables": [{"name": "a=b", "states": [">=1,5", "\x1b[2J"]}]}
    text = run("infer - -e 'a=b=>=1,5'", input=json.dumps(model)).stdout
    assert ">=1,5    1.000000" in text and "\x1b" not in text


def test_a_method_and_its_options(where):
    found = answer(f"infer spin_glass.json -m bethe --option max-iterations=2 -o log_z {where}")
    assert found["diagnostics"]["runs"][0]["iterations"] == 2 and "beliefs" not in found


def test_printed_bounds_are_rounded_outwards():
    bracket = {"lower": 0.99999999999, "upper": 2.00000000001, "estimate": None, "exact": False}
    assert "[0.9999999999, 2.000000001]" in display.report(
        {"log_z": bracket, "diagnostics": {"exact_outputs": [], "errors": {}}}, with_ending=False
    )


def test_uai_layouts(where):
    task, value = run(f"infer garden.uai --evidence-file garden.uai.evid --uai PR {where}").stdout.split()
    assert (task, float(value)) == ("PR", pytest.approx(math.log10(WET.sum())))
    words = run(f"infer garden.uai --uai MAR {where}").stdout.split()
    assert words[:3] == ["MAR", "4", "3"] and list(map(float, words[3:7])) == pytest.approx([0.3, 0.45, 0.25, 2])
    best = " ".join(map(str, np.unravel_index(GARDEN.argmax(), GARDEN.shape)))
    assert run(f"map garden.bif --uai {where}").stdout == f"MPE\n4 {best}\n"
    assert run(f"map garden.bif --uai -q season {where}").stdout == "MMAP\n1 0 1\n"


@pytest.mark.parametrize(
    "text",
    [
        "id,season,grass\nm,summer,wet\nt,,dry\n",
        '\ufeffsep=;\r\nMy garden;;;\r\n;;;\r\nID;Season;"grass";\r\nm; SUMMER ;wet;\r\n;;;\r\nt;NA;dry;\r\n',
        "\tgrass\tseason\nm\twet\tsummer\nt\tdry\t",
    ],
)
def test_a_batch_as_spreadsheets_save_it(text, tmp_path, where):
    (tmp_path / "cases.csv").write_bytes(text.encode())
    first, second = rows(f"batch garden.bif {tmp_path}/cases.csv -q rain {where}")
    assert (first["id"], first["status"], second["id"]) == ("m", "exact", "t")
    assert float(first["P(rain=yes)"]) == pytest.approx(WET[1, 1].sum() / WET[1].sum())
    assert float(second["log_z_lower"]) == pytest.approx(math.log(GARDEN[..., 0].sum()))


def test_with_no_ids_a_row_of_empty_cells_keeps_its_place(tmp_path):
    (tmp_path / "cases.csv").write_text("rain,grass\nno,\n,\n\nyes,\n,\n")
    found = rows(f"batch garden.bif {tmp_path}/cases.csv -q rain")
    assert [float(row["P(rain=yes)"]) for row in found] == pytest.approx([0, GARDEN[:, 1].sum(), 1])


def test_states_that_a_spreadsheet_has_retyped(tmp_path):
    variables = [{"name": "dose", "states": ["0.5", "1", "1000"]}, {"name": "où", "states": ["Île", "true"]}]
    names = cumulant.factor_graph(scale="log", variables=variables).names
    (tmp_path / "cases.csv").write_text("dose;ou\u0300\n0,50;I\u0302le\n1.00E+03;TRUE\n")
    assert read_cases(tmp_path / "cases.csv", names).rows.tolist() == [[0, 0], [2, 1]]
    (tmp_path / "cases.csv").write_text("dose;où\n1,000;Île\n")
    assert "no state '1,000'" in read_cases(tmp_path / "cases.csv", names).faults[0]


def test_a_joint_belief_is_a_table():
    lines = run("infer garden.bif -o log_z --joint grass,rain").stdout.splitlines()
    assert ["wet", "no", f"{WET[:, 0].sum():.6f}"] in [line.split()[:3] for line in lines]


def test_a_batch_writes_no_formula_and_survives_an_impossible_case(tmp_path):
    (tmp_path / "cases.csv").write_text('id,rain,sprinkler,grass\n=1+1,no,off,wet\n"a;@b,""",no,,\n-3,,,\n')
    found = rows(f"batch garden.bif {tmp_path}/cases.csv -o belief_bounds,log_evidence")
    assert [row["id"] for row in found] == ["'=1+1", "a;'@b,\"", "-3"]
    assert [row["status"] for row in found] == ["zero_probability", "exact", "exact"]
    assert float(found[2]["P(season=summer) lower"]) == pytest.approx(0.45)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("season,grass\nwinter,wet\n", "line 2, column 'season': there is no state 'winter'"),
        ("season,gras\nspring,wet\n", "line 1, column 2 (--ignore skips a column): the model has no variable 'gras'"),
        ("season,grass\nspring\n", "line 2: 1 cells, but the header has 2"),
        ("season,season\nspring,spring\n", "line 1: there are two columns for 'season'"),
        ('season,grass\nspring,wet\n"spring,wet\nsummer,dry\n', "line 3: a quote is not closed"),
        ("spring,wet\n", "line 1: expected a header"),
    ],
)
def test_a_bad_csv_is_refused_at_its_line(text, message, tmp_path):
    (tmp_path / "cases.csv").write_text(text)
    assert message in run(f"batch garden.bif {tmp_path}/cases.csv", code=2).stderr


def test_a_bad_cell_fails_only_its_row(tmp_path, where):
    (tmp_path / "cases.csv").write_text("id,season,grass\n,,\na,winter,wet\nb,,wet\nc,spring,wet,very\n")
    done = run(line := f"batch garden.bif {tmp_path}/cases.csv -q rain {where}")
    found = [(row["id"], row["status"]) for row in csv.DictReader(io.StringIO(done.stdout))]
    assert found == [("a", "invalid_request"), ("b", "exact"), ("c", "invalid_request")]
    assert "line 3, column 'season': there is no state 'winter'" in done.stderr and "line 5: 4 cells" in done.stderr
    assert "line 3, column 'season'" in answer(line)["results"][0]["problem"]["detail"]
    assert "line 3" in run(f"fit garden.bif {tmp_path}/cases.csv", code=2).stderr


def test_a_files_warnings_reach_the_json(where):
    (warning,) = answer(f"infer {FILES}/pgmpy_order.uai --format uai-standard {where}")["diagnostics"]["warnings"]
    assert "do not sum to 1" in warning


def test_other_encodings(tmp_path, server):
    assert "`encoding`" in run(f"show {FILES}/latin1_comment.net", code=2).stderr
    assert "low, high" in run(f"show {FILES}/latin1_comment.net --encoding latin-1").stdout
    run(f"upload {FILES}/latin1_comment.net --encoding latin-1 --url {server.url}")
    (tmp_path / "cases.csv").write_text("id,rain\nmarée,no\n", "utf-16")
    assert "--csv-encoding" in run(f"batch garden.bif {tmp_path}/cases.csv", code=2).stderr
    assert rows(f"batch garden.bif {tmp_path}/cases.csv --csv-encoding utf-16")[0]["id"] == "marée"


def test_options_that_are_easy_to_misread(where):
    assert "-e rain=yes -e grass=wet" in run("infer garden.bif -e rain=yes,grass=wet", code=2).stderr
    assert "entropy of all variables" in run(f"infer garden.bif -q rain -o entropy {where}").stdout
    found = answer(f"infer garden.bif --likelihood rain=yes:2,no:0.5 {where}")
    assert found["log_z"]["estimate"] == pytest.approx(math.log(GARDEN.sum(axis=(0, 2, 3)) @ [0.5, 2]))
    done = run(f"infer garden.bif -e season=spring -e rain=no -e sprinkler=off -e grass=wet --json {where}", 3)
    assert json.loads(done.stdout)["conflict"] == ["rain", "sprinkler", "grass"]


def test_with_nowhere_to_keep_kernels_compile_names_the_remedy(tmp_path):
    (tmp_path / "file").touch()
    assert "Set NUMBA_CACHE_DIR" in run("compile", 2, env={"NUMBA_CACHE_DIR": f"{tmp_path}/file/kernels"}).stderr


def test_a_fit_to_samples_finds_the_model(tmp_path, where):
    (tmp_path / "rows.csv").write_text(run(f"sample triangle.json -n 20000 --seed 1 {where}").stdout)
    run(f"fit triangle.json {tmp_path}/rows.csv --save {tmp_path}/fitted.npz {where}")
    assert cumulant.load(tmp_path / "fitted.npz").graph.weights == pytest.approx([0.6, -0.8, 0.4], abs=0.05)


@pytest.mark.parametrize("target", ["fitted.pmml", "fitted.dne", "nowhere/fitted.json"])
def test_a_fit_that_could_not_be_saved_is_not_begun(tmp_path, target):
    assert not run(f"fit garden.bif garden_cases.csv --save {tmp_path}/{target}", 2).stdout


def test_the_other_operations(where):
    assert "exact fits   yes" in run(f"plan garden.fg {where}").stdout
    found = answer(f"conjugate chain.json --means 0,0,0,0.5,0 {where}")
    assert found["theta"] == pytest.approx([0, 0, 0, math.atanh(0.5), 0], abs=1e-6)
    assert answer(f"project chain.json triangle.json {where}")["kl"]["upper"] < 1e-6


def test_convert_show_and_upload(tmp_path, server, client):
    run(f"convert garden.xmlbif {tmp_path}/garden.json.gz")
    written = json.loads(gzip.decompress((tmp_path / "garden.json.gz").read_bytes()))
    assert written == json.loads((MODELS / "garden.json").read_bytes())
    assert "grass      dry, damp, wet" in run(f"show {tmp_path}/garden.json.gz").stdout
    stored = run(f"upload {tmp_path}/garden.json.gz --url {server.url}").stdout.strip()
    assert client.get(f"/v1/models/{stored}").json()["variable_count"] == 4


@pytest.mark.parametrize(
    ("line", "code", "problem"),
    [
        ("infer missing.bif", 2, "invalid_request"),
        ("infer garden.bif --format uai", 2, "invalid_model"),
        ("infer garden.bif -e grass=soaked", 2, "invalid_request"),
        ("infer garden.bif -e grass", 2, "invalid_request"),
        ("infer garden.bif --seconds nan", 2, "invalid_request"),
        ("infer garden.bif -e rain=no -e sprinkler=off -e grass=wet", 3, "zero_probability"),
        ("infer spin_glass.json -m exact --seconds 1", 4, "budget_too_small"),
    ],
)
def test_exit_codes(line, code, problem, where):
    done = run(f"{line} --json {where}", code)
    assert json.loads(done.stdout)["code"] == problem and "error: " in done.stderr


def test_a_server_that_is_not_there_is_a_failure(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    assert "No answer from" in run(f"infer garden.bif --url http://127.0.0.1:{free_port()}", code=1).stderr


def test_ctrl_c_during_the_live_display_prints_the_best_answer(where):
    terminal, errors = pty.openpty()
    line = f"-m cumulant_service.cli infer spin_glass.json -o log_z --seconds 600 --json {where}"
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(
        [sys.executable, *line.split()], stdout=subprocess.PIPE, stderr=errors, env=environment
    ) as process:
        os.close(errors)
        try:
            shown = b""
            while not re.search(rb"\d <= log Z <= \d", shown):
                shown = shown[-200:] + os.read(terminal, 4096)
            process.send_signal(signal.SIGINT)
            found = json.loads(process.communicate(timeout=120)[0])
        finally:
            process.kill()
            os.close(terminal)
    assert process.returncode == 130 and found["diagnostics"]["stop"] == "cancelled"
    assert found["log_z"]["lower"] < found["log_z"]["upper"]
