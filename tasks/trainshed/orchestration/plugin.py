"""An Airflow plugin that shows a run's report and logs, for stores that a browser cannot open.

Every Airflow process loads this module, so the pages are imported only once one is asked for.
"""

from typing import Any, ClassVar

from airflow.plugins_manager import AirflowPlugin


async def _pages(scope: Any, receive: Any, send: Any) -> None:
    from trainshed.orchestration.run_pages import app

    await app(scope, receive, send)


class TrainshedPlugin(AirflowPlugin):
    name = "trainshed"
    fastapi_apps: ClassVar[list[Any]] = [{"app": _pages, "url_prefix": "/trainshed", "name": "trainshed"}]  # type: ignore[misc]
