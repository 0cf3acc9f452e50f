"""The library and the command under limits, after a fork, and without what only Linux has."""

import os
import subprocess
import sys

import pytest

import cumulant
from cumulant.solving import machine
from tests.library.test_formats import MODELS

V1 = {"cpu.cfs_quota_us": "50000", "cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"cpu.max": "50000 100000", "memory.max": "300000000"}),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000", "a/b/memory.max": "300000000"}),
        (
            "5:memory:/docker/1\n3:cpu,cpuacct:/docker/1",
            {"memory/memory.limit_in_bytes": "300000000"} | {f"cpu/{name}": text for name, text in V1.items()},
        ),
        (
            "5:memory:/slurm/job_7/step_0\n4:cpuset:/other\n3:cpu,cpuacct:/slurm/job_7\n0::/user.slice",
            {"memory/slurm/job_7/memory.limit_in_bytes": "300000000", "memory/memory.limit_in_bytes": str(2**63)}
            | {"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "100000"}
            | {f"cpu,cpuacct/slurm/job_7/{name}": text for name, text in V1.items()},
        ),
    ],
    ids=["v2 container", "v2 nested", "v1 container", "v1 Slurm"],
)
def test_a_control_groups_limits_are_obeyed(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_quotas", machine._quotas.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert (cumulant.Control().threads, machine.memory()) == (1, 300_000_000)


def python(script, *arguments):
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=300)


FORKING = """
import multiprocessing, sys
import cumulant
from cumulant.numerics.kernels import in_parallel

def solve(model):
    assert in_parallel(abs, 3) == [0, 1, 2]
    return cumulant.infer(model, control=cumulant.Control(threads=2))

model = cumulant.load(sys.argv[1])
before = solve(model)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(solve, [model]).get(120).beliefs == before.beliefs)
"""


def test_a_pool_works_after_its_parent_has_used_threads():
    done = python(FORKING, MODELS / "garden.bif")
    assert done.stdout == "True\n", done.stderr


# Other packages choose their code as they are imported, so they are loaded before the pretence begins.
AS_ON_WINDOWS = """
import os, signal, sys
import httpx, numba, pydantic, rich.progress, scipy.sparse, typer.main
from cumulant.numerics import kernel_cache

for name in ("fork", "register_at_fork", "sched_getaffinity", "getuid", "geteuid", "nice", "killpg"):
    delattr(os, name)
for name in ("SIGKILL", "SIGALRM", "SIGHUP", "setitimer"):
    delattr(signal, name)
sys.modules.update(dict.fromkeys(["resource", "fcntl", "pwd", "grp", "termios", "uvloop"]))
import cumulant, cumulant_service.client
from cumulant_service.cli import main

operations = [getattr(cumulant, name) for name in cumulant.__all__]
if sys.argv[1] == "serve":
    import types, cumulant_service.cli.serving as serving
    serving.sys = types.SimpleNamespace(platform="win32")
main()
"""


def test_only_the_service_needs_posix():
    done = python(AS_ON_WINDOWS, "infer", MODELS / "garden.bif")
    assert done.returncode == 0 and "(exact)" in done.stdout, done.stderr
    done = python(AS_ON_WINDOWS, "serve")
    assert done.returncode == 1 and "WSL" in done.stderr
