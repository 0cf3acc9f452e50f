"""Real servers, workers and PostgreSQL on loopback, for the benchmarks and the tests.

with serving() as server, server.client() as client:
    client.post("/v1/infer", json=...)
"""

import glob
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import httpx
import psutil
import psycopg

T = TypeVar("T")

START_SECONDS = 600  # a first start compiles


def wait_for(condition: Callable[[], T], seconds: float = 60, what: str = "the condition") -> T:
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}.")
        time.sleep(0.02)
    return value


class Server:
    """One `cumulant serve` or `cumulant worker`. Each setting is passed as its environment variable."""

    def __init__(self, data_dir: Path | str, command: str = "serve", **settings: Any) -> None:
        self.data_dir, self.command = Path(data_dir), command
        self.settings = {"data_dir": data_dir, "port": 0} | settings
        self.launcher = [sys.executable, "-m", "cumulant_service.cli", command]
        self.url = ""

    def launch(self) -> "Server":
        """Does not wait. A server that is launched again keeps its port."""
        variables = {
            f"CUMULANT_{name.upper()}": str(value) for name, value in self.settings.items() if value is not None
        }
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self.process = subprocess.Popen(self.launcher, env=os.environ | variables, stdout=self._log, stderr=self._log)
        return self

    def wait_until_ready(self) -> "Server":
        wait_for(self.is_ready, START_SECONDS, "the server to be ready")
        return self

    def start(self) -> "Server":
        return self.launch().wait_until_ready()

    def is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"The server exited with {self.process.returncode}:\n{self.output()}")
        if not self.events("ready"):
            return False
        self.settings["port"] = httpx.URL(self.events("listening")[0]["url"]).port
        self.url = f"http://127.0.0.1:{self.settings['port']}"
        return True

    def client(self, key: str | None = None, **options: Any) -> httpx.Client:
        headers = {} if key is None else {"Authorization": f"Bearer {key}"}
        return httpx.Client(base_url=self.url, headers=headers, **{"timeout": 120, "trust_env": False} | options)

    def output(self) -> str:
        return os.pread(self._log.fileno(), os.fstat(self._log.fileno()).st_size, 0).decode(errors="replace")

    def events(self, name: str) -> list[dict[str, Any]]:
        """The log's complete lines of this event."""
        lines = self.output().split("\n")[:-1]
        return [json.loads(line) for line in lines if f'"event":"{name}"' in line]

    def descendants(self) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.process.pid).children(recursive=True)
        return []

    def solvers(self) -> list[psutil.Process]:
        """They are the children of the template process."""
        found = []
        for process in self.descendants():
            with suppress(psutil.NoSuchProcess):
                if process.ppid() != self.process.pid:
                    found.append(process)
        return found

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(how)
        try:
            return self.process.wait(30)
        finally:
            self.process.kill()

    def __enter__(self) -> "Server":
        try:
            return self.start()
        except BaseException:
            self.process.kill()
            raise

    def __exit__(self, *exception: object) -> None:
        self.stop(signal.SIGKILL)


@contextmanager
def serving(**settings: Any) -> Iterator[Server]:
    """A ready server with an empty store."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, Server(folder, **settings) as server:
        yield server
        server.stop()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Postgres:
    """A PostgreSQL of our own, in a temporary folder."""

    @staticmethod
    def programs() -> Path | None:
        found = [*sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")), shutil.which("initdb")]
        return next((Path(path).resolve().parent for path in reversed(found) if path), None)

    def __enter__(self) -> "Postgres":
        self._folder, self._port = Path(tempfile.mkdtemp()), free_port()
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--auth=trust", "--username=cumulant", "--encoding=UTF8", "--no-locale", "--no-sync")
        self.start()
        return self

    def start(self) -> None:
        options = f"-p {self._port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c max_connections=500"
        self._run("pg_ctl", "start", "--wait", "--log", str(self._folder / "log"), "-o", options)

    def stop(self) -> None:
        """As a crash would: with no checkpoint."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def new_database(self) -> str:
        name, address = f"d{uuid.uuid4().hex}", f"postgresql://cumulant@127.0.0.1:{self._port}"
        with psycopg.connect(f"{address}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{address}/{name}"

    @staticmethod
    def rows(url: str, query: str) -> list[Any]:
        with psycopg.connect(url) as connection:
            return connection.execute(query).fetchall()

    def __exit__(self, *exception: object) -> None:
        with suppress(subprocess.CalledProcessError):
            self.stop()
        shutil.rmtree(self._folder)

    def _run(self, program: str, *arguments: str) -> None:
        command = [f"{self.programs()}/{program}", "-D", str(self._folder / "data"), *arguments]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, capture_output=True)
