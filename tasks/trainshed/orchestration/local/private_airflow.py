"""The settings of an Airflow that only one command uses."""

import os
from pathlib import Path


def private_environment(home: Path) -> dict[str, str]:
    # The user's own Airflow settings would point at their real database. Connections are theirs to pass on.
    kept = {
        name: value for name, value in os.environ.items() if name.startswith("AIRFLOW_CONN_") or "AIRFLOW" not in name
    }
    return kept | {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "600",
        "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "false",
    }
