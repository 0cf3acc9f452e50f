"""Commands that run the service. An option that is left out comes from its CUMULANT_ variable, or has its default."""

from pathlib import Path
from typing import Annotated

from typer import Option

Host = Annotated[str | None, Option(help="The address to listen on. By default 127.0.0.1.")]
Port = Annotated[int | None, Option(help="By default 8000.")]
DataDir = Annotated[Path | None, Option(help="The folder for models and jobs.")]
DatabaseUrl = Annotated[str | None, Option(help="A Postgres URL. By default, SQLite in the data folder.")]
Workers = Annotated[int | None, Option(help="How many solver processes to run.")]
LogLevel = Annotated[str | None, Option(help="debug, info, warning or error.")]
RootPath = Annotated[str | None, Option(help="The path under which a reverse proxy serves this.")]
AllowedHosts = Annotated[str | None, Option(help="The Host headers to accept, separated by commas.")]


def serve(
    host: Host = None,
    port: Port = None,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    workers: Workers = None,
    log_level: LogLevel = None,
    root_path: RootPath = None,
    allowed_hosts: AllowedHosts = None,
    run_jobs: Annotated[bool | None, Option(help="Run jobs here, or leave them to workers.")] = None,
) -> None:
    """Run the HTTP service and its web page.

    Every option is also an environment variable, such as CUMULANT_PORT.
    """
    overrides = dict(locals())
    from cumulant_service.server import start as server

    server.serve(**overrides)


def worker(
    host: Host = None,
    port: Port = None,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    workers: Workers = None,
    log_level: LogLevel = None,
    root_path: RootPath = None,
    allowed_hosts: AllowedHosts = None,
) -> None:
    """Run jobs from a service's database.

    Every option is also an environment variable, such as CUMULANT_DATABASE_URL.
    """
    overrides = dict(locals())
    from cumulant_service.server import start as server

    server.worker(**overrides)


COMMANDS = (serve, worker)
