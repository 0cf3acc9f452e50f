"""Each run is a new process, on a copy of the library's kernel machinery with one kernel in it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cumulant

SHARED = """
from cumulant.numerics.kernels import inner

FACTOR = 2.0

@inner
def shifted(x):
    return x + 1
"""
USER = """
from cumulant import shared
from cumulant.numerics.kernels import kernel
from cumulant.shared import FACTOR

@kernel
def scaled(x: float) -> float:
    return FACTOR * shared.shifted(x)
"""
RUN = """
from numba.core import event
from cumulant.user import scaled

with event.install_recorder("numba:compile") as recorder:
    print(scaled(10.0), "compiled" if recorder.buffer else "loaded")
"""


@pytest.fixture
def installed(tmp_path):
    package = tmp_path / "cumulant"
    shutil.copytree(
        Path(cumulant.__file__).parent / "numerics", package / "numerics", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name, text in {"__init__": "", "shared": SHARED, "user": USER}.items():
        (package / f"{name}.py").write_text(text)
    return package


def run(package):
    home = package.parent / "home"
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"PYTHONPATH": str(package.parent), "HOME": str(home), "XDG_CACHE_HOME": str(home / ".cache")}
    command = [sys.executable, "-B", "-c", RUN]
    done = subprocess.run(command, env=environment, cwd=package.parent, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_an_edit_in_another_file_changes_the_kernel(installed):
    assert run(installed) == "22.0 compiled"
    (installed / "shared.py").write_text("# moved down\n" + SHARED)
    assert run(installed) == "22.0 loaded"
    (installed / "shared.py").write_text(SHARED.replace("2.0", "3.0"))
    assert run(installed) == "33.0 compiled"
    (installed / "shared.py").write_text(SHARED.replace("x + 1", "x - 1"))
    assert run(installed) == "18.0 compiled"


def test_an_emptied_or_damaged_file_is_replaced(installed):
    run(installed)
    (file,) = installed.rglob("*.kernel")
    whole = file.read_bytes()
    middle = len(whole) // 2
    for damaged in (b"", whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]):
        file.write_bytes(damaged)
        assert run(installed) == "22.0 compiled"
    assert run(installed) == "22.0 loaded"


def test_with_nowhere_to_write_it_still_runs(installed):
    """A file stands where each folder would go, which stops root too."""
    (installed / "numerics" / "__pycache__").touch()
    (home := installed.parent / "home").touch()
    assert run(installed) == "22.0 compiled"
    home.unlink()
    run(installed)
    assert len(list(home.rglob("*.kernel"))) == 1
