"""What every use of S3 has in common."""

import os

_LOGIN_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI")


def has_login() -> bool:
    """Says whether the environment names one. Without it, the client would ask the machine's metadata."""
    return any(map(os.environ.get, _LOGIN_VARIABLES))
