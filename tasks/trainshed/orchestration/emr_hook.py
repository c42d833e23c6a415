"""Reaches AWS through the Amazon provider's hook, and so through an Airflow connection if the profile names one."""

from airflow.providers.amazon.aws.hooks.base_aws import AwsBaseHook
from botocore.exceptions import BotoCoreError, ClientError

from trainshed.emr.account import Account
from trainshed.emr.client import Unavailable
from trainshed.errors import InputError
from trainshed.orchestration.run_handle import EmrAccess
from trainshed.store.aws_identity import SERVICES, Identity


def identity_of(access: EmrAccess) -> Identity:
    hook = AwsBaseHook(aws_conn_id=access.connection, region_name=access.region, client_type="emr")
    # The hook would go on with the machine's credentials, which may be another account's.
    if access.connection and not hook.conn_config:
        raise Unavailable(
            f"The Airflow connection '{access.connection}' (emr.connection) does not exist, or cannot be read. "
            f"Create it. `trainshed run` sees only the variable AIRFLOW_CONN_{access.connection.upper()}."
        )
    try:
        session = hook.get_session(region_name=hook.region_name)
        session.get_credentials()
    except (BotoCoreError, ClientError) as error:
        raise InputError(f"Cannot connect to AWS: {error}. Check the AWS configuration.") from None
    endpoints = {service: hook.conn_config.get_service_endpoint_url(service) for service in SERVICES}
    return Identity(session, endpoints, hook.verify, access.kms_key)


def connect(access: EmrAccess) -> Account:
    return Account(identity_of(access), access.poll_seconds, access.account)
