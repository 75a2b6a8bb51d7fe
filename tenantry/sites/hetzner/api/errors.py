"""The error of a request to Hetzner, and what a user can do about each kind."""

from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import TenantryError

# The reason of a request whose answer never came. Hetzner may or may not have carried it out.
NO_ANSWER = "no_answer"

# The reasons that pass by themselves, and soon.
PASSING = (
    *(NO_ANSWER, "locked", "conflict", "timeout", "bad_gateway", "server_error", "service_error"),
    *(f"http_{status}" for status in (500, 502, 503, 504)),
)
# For `SiteKind.transient_failures`. Every message has its reason in brackets.
TRANSIENT = (f"Hetzner .*[(]({'|'.join(PASSING)})[)]",)

_CODES = {
    "unauthorized": "login-refused",
    "token_readonly": "token-read-only",
    "rate_limit_exceeded": "rate-limited",
    "maintenance": "site-maintenance",
}
_REMEDIES = {
    "unauthorized": "Make a new Read & Write token in the tenant's project, under Security, API tokens.",
    "token_readonly": "The token is read-only. Make one with Read & Write in the same project.",
    "resource_limit_exceeded": (
        "Ask Hetzner to raise the project's limit, and put the limits in the site's `projectLimits`."
    ),
    "resource_unavailable": "Hetzner has none free there now. Run again later, or choose another serverType.",
    "placement_error": "Hetzner found no host for it. Run again later, or choose another serverType.",
    "invalid_server_type": (
        "A server can only change to a type of the same architecture whose disk is as large as its own. "
        "Put serverType back, and add a pool of the new type."
    ),
    "protected": "It is protected from deletion. Turn that off in the Hetzner Console, and run again.",
    "resource_locked": "Hetzner has locked it. Ask their support why.",
    "http_404": "Check the site's `endpoint`, which ends in /v1.",
    "maintenance": "Run again when Hetzner's maintenance has ended.",
}


class HetznerError(TenantryError):
    """A request or an action failed. `reason` is the API's code for why, and `code` the one in `doctor`."""

    def __init__(self, message: str, reason: str, *, code: str = "error") -> None:
        super().__init__(" ".join(filter(None, [message, _REMEDIES.get(reason)])))
        self.reason = reason
        self.code = _CODES.get(reason, code)


class TemporaryHetznerError(HetznerError, TemporaryError):
    """One that a wait may outlast."""


def error_for(message: str, reason: str, *, code: str = "error") -> HetznerError:
    is_temporary = reason in (*PASSING, "rate_limit_exceeded", "maintenance")
    return (TemporaryHetznerError if is_temporary else HetznerError)(message, reason, code=code)
