"""Reaches EMR through the Amazon provider's hook, and so through an Airflow connection if the profile names one."""

from airflow.providers.amazon.aws.hooks.emr import EmrHook
from botocore.exceptions import BotoCoreError, NoRegionError

from trainshed.emr.client import CLIENT_CONFIG, Emr
from trainshed.errors import InputError
from trainshed.orchestration.run_handle import EmrAccess


class NoRegion(InputError):
    """Raised when neither the profile nor the machine names a Region."""


def connect(access: EmrAccess) -> Emr:
    # `emr_default` would hold request defaults, and a request must be exactly what `trainshed plan` prints.
    hook = EmrHook(emr_conn_id=None, aws_conn_id=access.connection, region_name=access.region, config=CLIENT_CONFIG)
    try:
        return Emr(hook.conn, access.poll_seconds)
    except NoRegionError:
        raise NoRegion("No AWS Region is set. Set emr.region in the profile, or AWS_DEFAULT_REGION.") from None
    except BotoCoreError as error:
        raise InputError(f"Cannot connect to EMR: {error}. Check the AWS configuration.") from None
