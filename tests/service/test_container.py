"""What can be checked with no container engine. scripts/rehearse_dockerfile.py runs the image's commands."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_dockerfile_passes_hadolint():
    linted = subprocess.run([Path(sys.executable).with_name("hadolint"), ROOT / "Dockerfile"], capture_output=True)
    assert linted.returncode == 0, linted.stdout.decode()
