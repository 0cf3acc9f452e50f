"""What can be checked with no container engine. scripts/rehearse_dockerfile.py runs the image's commands."""

import subprocess
import sys
from pathlib import Path

import pytest

from cumulant_service.process import machine

ROOT = Path(__file__).parents[2]


def test_the_dockerfile_passes_hadolint():
    linted = subprocess.run([Path(sys.executable).with_name("hadolint"), ROOT / "Dockerfile"], capture_output=True)
    assert linted.returncode == 0, linted.stdout.decode()


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "50000 100000", "memory.max": "300000000"},
        {
            "cpu/cpu.cfs_quota_us": "50000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "300000000",
        },
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_a_containers_limits_are_obeyed(tmp_path, monkeypatch, files):
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    unlimited = machine.cores(), machine.memory()
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (machine.cores(), machine.memory()) == (1, 300_000_000)
    (tmp_path / next(iter(files))).write_text("max 100000" if "cpu.max" in files else "-1")
    assert machine.cores() == unlimited[0]
