"""`cumulant serve` and `cumulant worker`."""

import os
import resource
import sys
import tempfile
from typing import Any, NoReturn

import structlog
from pydantic import ValidationError

from cumulant_service.pool import launch
from cumulant_service.process import logs
from cumulant_service.process.settings import CannotStart, Settings


def serve(**overrides: Any) -> NoReturn:
    """Answers requests and runs jobs until SIGTERM or Ctrl-C. An override that is None is left to the environment."""
    _run(overrides, serves_requests=True)


def worker(**overrides: Any) -> NoReturn:
    """Runs jobs only. Its probes and metrics are on a free port unless one is given."""
    _run(overrides | {"run_jobs": True}, serves_requests=False)


def _run(overrides: dict[str, Any], serves_requests: bool) -> NoReturn:
    status = 1
    try:
        settings = Settings(**{name: value for name, value in overrides.items() if value is not None})
        if not serves_requests and "port" not in settings.model_fields_set:
            settings.port = 0
        logs.configure(settings.log_level)
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        _allow_more_files()
        _ensure_a_temporary_folder(settings)
        launch.start_template(settings)

        from cumulant_service.server.listener import listen  # slow to import, so it overlaps with the template's start

        listen(settings, serves_requests)
        status = 0
    except ValidationError as error:
        faults = (f"{fault['loc'][0]}: {fault['msg']}." for fault in error.errors())
        print("cumulant:", *faults, file=sys.stderr)
        status = 2
    except (CannotStart, OSError) as error:
        print("cumulant:", error, file=sys.stderr)
    except Exception:
        structlog.get_logger().exception("the server failed")
    finally:
        _leave(status)


def _allow_more_files() -> None:
    """The usual soft limit, 1,024, is less than the connections that may be waiting."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))


def _ensure_a_temporary_folder(settings: Settings) -> None:
    """A read-only root has none, and the template's socket needs one."""
    try:
        tempfile.gettempdir()
    except FileNotFoundError:
        (folder := settings.data_dir.resolve() / "tmp").mkdir(exist_ok=True)
        os.environ["TMPDIR"] = str(folder)


def _leave(status: int) -> NoReturn:
    """Leaves no child behind, and waits for no thread that is stuck on an unreachable store."""
    launch.end_children()
    sys.stdout.flush()
    os._exit(status)
