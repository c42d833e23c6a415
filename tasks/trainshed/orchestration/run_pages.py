"""The pages of the plugin. A request names a task, never a path, and needs the right to read that task's logs."""

from collections.abc import Iterator

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import requires_access_dag
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from fastapi import Depends, FastAPI, HTTPException, Response
from fastapi.responses import StreamingResponse
from sqlalchemy import select

from trainshed.orchestration.links import RUN_KEY
from trainshed.runs.result import REPORT
from trainshed.store import Location

# The pages come from Airflow's own address, so nothing in them may run with the reader's rights.
_HEADERS = {"Content-Security-Policy": "sandbox", "X-Content-Type-Options": "nosniff"}

app = FastAPI(openapi_url=None, dependencies=[Depends(requires_access_dag("GET", DagAccessEntity.TASK_LOGS))])


def _run_folder(dag_id: str, run_id: str, task_id: str) -> Location:
    query = select(XComModel.value).filter_by(dag_id=dag_id, run_id=run_id, task_id=task_id, key=RUN_KEY)
    with create_session() as session:
        if not isinstance(uri := session.scalar(query), str):
            raise HTTPException(404, "This task has not begun a run.")
    return Location(uri)


@app.get("/report")
def report(dag_id: str, run_id: str, task_id: str) -> Response:
    file = _run_folder(dag_id, run_id, task_id) / REPORT
    if not file.is_file():
        raise HTTPException(404, f"{file} is not written yet, or Airflow's API server does not see that folder.")
    return Response(file.read(), media_type="text/html", headers=_HEADERS)


@app.get("/logs")
def logs(dag_id: str, run_id: str, task_id: str) -> Response:
    folder = _run_folder(dag_id, run_id, task_id) / "logs"

    def texts() -> Iterator[bytes]:
        yield f"The logs in {folder}\n".encode()
        for file in folder.matching(r"worker-\d+\.log"):
            yield f"\n== {file.name}\n".encode() + file.read()

    return StreamingResponse(texts(), media_type="text/plain", headers=_HEADERS)
