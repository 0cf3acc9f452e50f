"""Commands that run the service. An option that is left out comes from its CUMULANT_ variable, or has its default."""

import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Annotated

from typer import Option

from cumulant.errors import CumulantError


@dataclass
class Process:
    host: Annotated[str | None, Option(help="The address to listen on. By default 127.0.0.1.")] = None
    port: Annotated[int | None, Option(help="By default 8000.")] = None
    data_dir: Annotated[Path | None, Option(help="The folder for models and jobs.")] = None
    database_url: Annotated[str | None, Option(help="A Postgres URL. By default, SQLite in the data folder.")] = None
    workers: Annotated[int | None, Option(help="How many solver processes to run.")] = None
    log_level: Annotated[str | None, Option(help="debug, info, warning or error.")] = None
    root_path: Annotated[str | None, Option(help="The path under which a reverse proxy serves this.")] = None
    allowed_hosts: Annotated[str | None, Option(help="The Host headers to accept, separated by commas.")] = None


def serve(
    process: Process,
    run_jobs: Annotated[bool | None, Option(help="Run jobs here, or leave them to workers.")] = None,
) -> None:
    """Run the HTTP service and its web page.

    Every option is also an environment variable, such as CUMULANT_PORT.
    """
    _server().serve(**vars(process), run_jobs=run_jobs)


def worker(process: Process) -> None:
    """Run jobs from a service's database.

    Every option is also an environment variable, such as CUMULANT_DATABASE_URL.
    """
    _server().worker(**vars(process))


def _server() -> ModuleType:
    if sys.platform == "win32":
        raise CumulantError("The service cannot run on Windows itself. Run it under WSL, or in the container.")
    from cumulant_service.server import start

    return start


COMMANDS = (serve, worker)
