"""This process's DuckDB, which parses CSV files and dates."""

import os
from functools import cache
from typing import Any


def connection() -> Any:
    return _connection_of(os.getpid())


@cache
def _connection_of(process: int) -> Any:
    import duckdb

    # One thread, since Spark runs a task on each core. It downloads nothing, and spills nowhere.
    settings = {"threads": "1", "autoinstall_known_extensions": "false", "temp_directory": ""}
    opened = duckdb.connect(config=dict(settings))
    opened.execute("SET enable_progress_bar = false")
    return opened
