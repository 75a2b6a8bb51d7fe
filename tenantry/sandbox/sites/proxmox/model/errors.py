"""Defines the API's errors.

Proxmox has no 404 or 409: nearly everything is a 500, with the message in the status line.
"""


class ApiError(Exception):
    def __init__(self, message: str, status: int = 500, fields: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.fields = fields


def bad_parameter(name: str, problem: str) -> ApiError:
    return ApiError("Parameter verification failed.", 400, {name: problem})


def denied(detail: str = "") -> ApiError:
    return ApiError(f"Permission check failed ({detail})" if detail else "Permission check failed", 403)
