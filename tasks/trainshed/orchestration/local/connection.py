"""Gives a command the identity of a profile's Airflow connection.

Only Airflow can read a connection, and it takes over any process that imports it. So a child process asks.
"""

import json
import subprocess
import sys
import tempfile
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from trainshed.config.target import Target
from trainshed.errors import InputError, TrainshedError
from trainshed.orchestration.local.private_airflow import private_environment
from trainshed.orchestration.run_handle import EmrAccess
from trainshed.store.aws_identity import Identity, acting_as, machine_identity
from trainshed.system.extras import require_extra

# botocore asks again a quarter of an hour before this is up.
_TRUSTED_FOR = timedelta(minutes=20)


def _ask(access: EmrAccess) -> dict[str, Any]:
    require_extra("airflow", "emr.connection")
    with tempfile.TemporaryDirectory(prefix="trainshed-airflow-") as home:
        child = subprocess.run(
            [sys.executable, "-P", "-m", __name__, access.model_dump_json()],
            env=private_environment(Path(home)),
            capture_output=True,
            text=True,
        )
    if child.returncode:
        raise InputError(child.stderr.strip().rpartition("\n")[2])
    answer: dict[str, Any] = json.loads(child.stdout.splitlines()[-1])
    return answer


def identity_of(access: EmrAccess) -> Identity:
    import boto3
    import botocore.session
    from botocore.credentials import CredentialProvider, CredentialResolver, RefreshableCredentials
    from botocore.exceptions import BotoCoreError

    if access.connection is None:
        try:
            return replace(machine_identity(access.region), kms_key=access.kms_key)
        except BotoCoreError as error:
            raise InputError(f"{error}. Correct AWS_PROFILE, or run `aws configure`.") from None
    answer = _ask(access)

    class Provider(CredentialProvider):
        def load(self) -> Any:
            return RefreshableCredentials.create_from_metadata(answer, lambda: _ask(access), "airflow")

    core = botocore.session.get_session()
    core.register_component("credential_provider", CredentialResolver([Provider()]))
    session = boto3.Session(botocore_session=core, region_name=answer["region"])
    return Identity(session, answer["endpoints"], answer["verify"], access.kms_key)


def acting_for(target: Target) -> AbstractContextManager[None]:
    """Has this process reach the store as the target's own tasks do."""
    if target.emr is None or not (target.emr.connection or target.emr.kms_key):
        return nullcontext()
    return acting_as(identity_of(EmrAccess.of(target.emr)))


def _answer(access: EmrAccess) -> dict[str, Any]:
    from trainshed.orchestration.emr_hook import connect

    identity = connect(access).identity
    key, secret, token, *_ = identity.session.get_credentials().get_frozen_credentials()
    return {
        "access_key": key,
        "secret_key": secret,
        "token": token,
        "expiry_time": (datetime.now(UTC) + _TRUSTED_FOR).isoformat(),
        "region": identity.session.region_name,
        "endpoints": identity.endpoints,
        "verify": identity.verify,
    }


if __name__ == "__main__":
    try:
        print(json.dumps(_answer(EmrAccess.model_validate_json(sys.argv[1]))), file=sys.__stdout__)
    except TrainshedError as error:
        sys.exit(str(error))
