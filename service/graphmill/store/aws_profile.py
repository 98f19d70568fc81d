"""Reads the profile that `AWS_PROFILE` names. obstore itself reads only variables, and none of AWS's files."""

import os
from datetime import UTC, datetime, timedelta
from typing import Any

from botocore.exceptions import BotoCoreError
from botocore.session import Session

from graphmill.settings import SettingsError

_CREDENTIALS_KEPT = timedelta(minutes=10)
"""botocore renews temporary credentials when they have less time left than this."""


def profile_options() -> dict[str, Any]:
    """Returns the profile's credentials, region and endpoint as options of an `S3Store`. Variables override each."""
    try:
        session = Session()
        credentials = session.get_credentials()
        # botocore does not read these two variables, which obstore does.
        client = session.create_client("s3", os.getenv("AWS_REGION"), endpoint_url=os.getenv("AWS_ENDPOINT"))
    except (BotoCoreError, ValueError) as error:
        raise SettingsError(f"AWS_PROFILE: {error}") from None
    if credentials is None:
        raise SettingsError(f"AWS_PROFILE: the profile {session.profile!r} has no credentials")

    def current_credentials() -> dict[str, Any]:
        current = credentials.get_frozen_credentials()
        return {
            "access_key_id": current.access_key,
            "secret_access_key": current.secret_key,
            "token": current.token,
            "expires_at": datetime.now(UTC) + _CREDENTIALS_KEPT,
        }

    return {
        "credential_provider": current_credentials,
        "region": client.meta.region_name,
        "endpoint": client.meta.endpoint_url,
        "virtual_hosted_style_request": False,  # the endpoint does not name the bucket
    }
