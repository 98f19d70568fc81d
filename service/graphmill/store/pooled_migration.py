"""Migrates DBOS's tables through a connection pooler. This uses DBOS's internals, for which it is pinned.

`DBOS.migrate` takes a session lock and changes a session setting. A pooler would leave both on a server connection
that it then gives to other clients.
"""

import time

import sqlalchemy as sa
from dbos._migration import ensure_dbos_schema, run_dbos_migrations, should_migrate
from dbos._sys_db_postgres import MIGRATION_LOCK_ID, unprepared_scalar

_SCHEMA = "dbos"


def migrate_queue_tables(engine: sa.Engine) -> None:
    # The migrations build indexes concurrently, which waits for every older snapshot. So the lock's holder keeps no
    # snapshot, and the other processes poll, since a statement that waits for the lock would keep one.
    while should_migrate(engine, _SCHEMA, use_listen_notify=True):
        with engine.begin() as lock:
            lock.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '10min'")
            if unprepared_scalar(lock, f"SELECT pg_try_advisory_xact_lock({MIGRATION_LOCK_ID})"):
                ensure_dbos_schema(engine, _SCHEMA)
                run_dbos_migrations(engine, _SCHEMA, use_listen_notify=True)
                return
        time.sleep(0.2)
