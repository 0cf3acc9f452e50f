"""The store by itself: parts, turns, disk, backups, and the databases that it refuses."""

import random
import re
import sqlite3
import subprocess
import threading
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa

from benchmarks.serving import Postgres
from cumulant.solving.journal import Offer
from cumulant_service.http.bodies import Outline
from cumulant_service.http.problems import Problem
from cumulant_service.process.settings import MB, CannotStart, Settings
from cumulant_service.store import executors, fairness, jobs, models, tables, work
from cumulant_service.store.database import Database

DEPLOYMENT = (Path(__file__).parents[2] / "docs/deployment.md").read_text()


@pytest.fixture
def database(database_url):
    with closing(Database(database_url)) as opened:
        opened.migrate()
        yield opened


def accept(database, owner="one", most_queued=1000):
    submission = jobs.Submission(owner, "infer_batch", b"{}", Outline(), "", None)
    return database.write_now(jobs.accept, submission, lambda *_: None, most_queued, 100)


def count_of(database, table):
    return database.write_now(lambda connection: connection.scalar(sa.select(sa.func.count()).select_from(table)))


def test_each_item_counts_once_whoever_dies_repeats_or_stops_short(database):
    job, chance, write = accept(database), random.Random(0), database.write_now
    lead, *helpers = holders = [work.Holder(job.id, "one", f"e{n}", f"t{n}" if n else work.LEAD) for n in range(4)]
    write(work.offer, lead, Offer("key", "kind", 200))
    taken, counted = [], []
    while sum(len(items) for items, _ in counted) < 200:
        holder = chance.choice(holders)
        write(executors.beat, holder.executor, 1, {})
        if part := write(work.take, holder, "key", chance.randint(1, 20)):
            taken.append((holder, part.items[: chance.choice([None, 3])]))
        if chance.random() < 0.2:
            write(executors.remove, [chance.choice(helpers).executor])
        for late, items in chance.sample(taken[-6:], min(len(taken), 2)):
            write(work.finish, late, "key", items, repr(items).encode(), b"line\n" * len(items))
        counted += write(work.collect, lead, "key", len(counted))
    assert sorted(item for items, _ in counted for item in items) == list(range(200))
    assert all(record == repr(items).encode() for items, record in counted)
    assert count_of(database, tables.blobs) == 1 + len(counted)
    write(jobs.delete, "one", job.id)
    assert count_of(database, tables.blobs) == count_of(database, tables.parts) == 0


def test_a_held_part_is_free_only_once_its_worker_is_gone(database):
    job, write = accept(database), database.write_now
    lead, helper = (work.Holder(job.id, "one", name, name) for name in (work.LEAD, "helper"))
    write(executors.beat, "helper", 1, {})
    write(work.offer, lead, Offer("key", "kind", 1))
    assert write(work.take, helper, "key", 1).items == range(1)
    assert write(work.take, lead, "key", 1) is None
    write(executors.remove, ["helper"])
    assert write(work.take, lead, "key", 1).items == range(1)


def test_owners_take_turns_and_each_has_its_own_limit(database):
    many = [accept(database, "many", 20) for _ in range(20)]
    with pytest.raises(Problem, match="20 of your jobs"):
        accept(database, "many", 20)
    assert [job.jobs_ahead for job in many] == list(range(20))
    running = [database.write_now(jobs.claim, job) for job in many[:5]]
    assert [accept(database, "few", 20).jobs_ahead for _ in range(3)] == [0, 2, 4]

    assert database.write_now(fairness.priority_to_give_way, running[-1]) is None
    database.write_now(
        lambda connection: connection.execute(tables.jobs.update().filter_by(owner="few"), {"created": 1})
    )
    giving_way = [database.write_now(fairness.priority_to_give_way, job) for job in running]
    assert giving_way == [None] * 4 + [running[-1].priority + 1]


@pytest.mark.parametrize("can_shrink_in_place", [True, False])
def test_deleting_a_model_gives_its_room_back_to_the_disk(tmp_path, can_shrink_in_place):
    if not can_shrink_in_place:
        with closing(sqlite3.connect(tmp_path / "store")) as first:
            first.execute("PRAGMA journal_mode=WAL")
    with closing(Database(f"sqlite:///{tmp_path}/store")) as database:
        database.migrate()
        for name, size in (("a", 1), ("b", 20 * MB)):
            database.write_now(models.add, "one", name * 32, bytes(size), {}, 100)
        database.write_now(models.delete, "one", "b" * 32)
        database.shrink()
        assert sum(file.stat().st_size for file in tmp_path.iterdir()) < MB
        assert database.write_now(models.get, "one", "a" * 32)


def test_the_documented_backup_ends_on_a_busy_store_and_opens_whole(tmp_path, database_url, request):
    is_sqlite = database_url.startswith("sqlite")
    (tmp_path / "cumulant-data").mkdir()
    url = Settings(data_dir=tmp_path / "cumulant-data").store_url if is_sqlite else database_url
    restored = (
        f"sqlite:///{tmp_path}/backup.sqlite" if is_sqlite else request.getfixturevalue("postgres").new_database()
    )
    command = re.search(f"^{'sqlite3' if is_sqlite else 'pg_dump'} .*$", DEPLOYMENT, re.MULTILINE)[0]
    command += "" if is_sqlite else f" && pg_restore --dbname={restored} backup.dump"
    environment = {"PATH": f"{Postgres.programs()}:/usr/bin:/usr/local/bin", "CUMULANT_DATABASE_URL": url}
    if subprocess.run(["/bin/sh", "-c", f"command -v {command.split()[0]}"], env=environment).returncode:
        pytest.skip("The database's own command is not installed.")
    with closing(Database(url)) as database:
        database.migrate()
        database.write_now(models.add, "one", "a" * 32, bytes(30 * MB), {}, 100)
        backup = subprocess.Popen(command, shell=True, cwd=tmp_path, env=environment)
        watchdog = threading.Timer(120, backup.kill)
        watchdog.start()
        while backup.poll() is None:
            database.write_now(executors.beat, "busy", 1, {})
        watchdog.cancel()
    assert backup.returncode == 0
    with closing(Database(restored)) as database:
        database.migrate()
        assert (count_of(database, tables.models), count_of(database, tables.chunks)) == (1, 30)


@pytest.mark.parametrize("name", ["what?", "a%20b", "c#d"])
def test_the_store_is_in_the_data_folder_whatever_its_name(tmp_path, name):
    (folder := tmp_path / name).mkdir()
    with closing(Database(Settings(data_dir=folder).store_url)) as database:
        database.migrate()
        assert sa.make_url(database.url).database == str(folder / "cumulant.sqlite")
    assert (list(tmp_path.iterdir()), (folder / "cumulant.sqlite").exists()) == ([folder], True)


def test_a_kubernetes_services_address_is_not_a_port(monkeypatch):
    monkeypatch.setenv("CUMULANT_PORT", "tcp://127.0.0.1:80")
    assert (Settings().port, "port" in Settings().model_fields_set, Settings(port=1).port) == (8000, False, 1)


def test_an_old_sqlite_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(CannotStart, match=r"SQLite 3\.34\.1, and the store needs 3\.35"):
        Database(f"sqlite:///{tmp_path}/store")


@pytest.mark.parametrize("version", ["0001", "4f2a9c"])
def test_another_programs_database_is_refused(database_url, version):
    with closing(Database(database_url)) as database:
        with database.engine.begin() as connection:
            connection.exec_driver_sql(f"CREATE TABLE alembic_version AS SELECT '{version}' AS version_num")
        with pytest.raises(CannotStart, match=rf"alembic_version \({version}\) belongs to another program"):
            database.migrate()


def test_a_postgresql_that_cannot_serve_is_refused_with_the_remedy(postgres):
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE DATABASE plain ENCODING 'SQL_ASCII' TEMPLATE template0")
        connection.execute("CREATE ROLE guest LOGIN")
        with (
            closing(Database(f"{url.rpartition('/')[0]}/plain")) as database,
            pytest.raises(CannotStart, match="is SQL_ASCII"),
        ):
            database.migrate()
        with closing(Database(url.replace("cumulant@", "guest@"))) as database:
            with pytest.raises(CannotStart, match="lacks the CREATE right") as refusal:
                database.migrate()
            connection.execute(str(refusal.value).partition("run: ")[2])
            database.migrate()
