"""The run handle, which the task `plan` passes to every later task of a DAG run."""

from datetime import datetime

from trainshed.config.emr_profile import EmrProfile
from trainshed.config.settings import Settings
from trainshed.errors import LeaseError, TrainshedError
from trainshed.runs.run import Outcome, Run


class EmrAccess(Settings):
    """How to reach EMR: the Region, the Airflow connection and the polling interval."""

    region: str | None = None
    connection: str | None = None
    poll_seconds: float = 30.0

    @classmethod
    def of(cls, profile: EmrProfile) -> "EmrAccess":
        return cls(region=profile.region, connection=profile.connection, poll_seconds=profile.poll_seconds)


class Superseded(LeaseError):
    """Raised when a later attempt at the run has begun."""


class RunHandle(Settings):
    """Identifies one attempt at a run, and says how to reach its clusters."""

    run_uri: str
    attempt: int
    planned: datetime
    emr: EmrAccess | None = None
    """Enough to end the run's clusters without reading the store."""

    def open_run(self) -> Run:
        run = Run.open(self.run_uri)
        if run.attempt.number != self.attempt:
            raise Superseded(f"{self.run_uri} has been resumed by someone else, so this DAG run leaves it alone.")
        return run

    def record_failure(self, stage: str, error: BaseException) -> None:
        """Records an error as the stage's outcome, for `collect` to find.

        This covers causes that the stage itself never saw, such as a failed bootstrap.
        """
        run = self.open_run()
        recorded = run.outcome(stage)
        if recorded is None or recorded.error != str(error):
            status = error.exit_status if isinstance(error, TrainshedError) else 1
            run.record(stage, Outcome(exit_status=status, error=str(error) or repr(error)))
