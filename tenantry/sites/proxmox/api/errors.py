"""The error of a request to Proxmox."""

from tenantry.fleet.errors import TenantryError

NEEDED = "Proxmox is needed, but "
_CODES = {401: "login-refused", 403: "privilege-missing", 595: "host-offline", 596: "host-offline"}


class ProxmoxError(TenantryError):
    """A request failed. `code` is the finding's code in `doctor`, and a `transient` error is retried."""

    def __init__(
        self, message: str, status: int = 0, reason: str = "", *, code: str = "error", transient: bool = False
    ) -> None:
        super().__init__(message)
        self.code = _CODES.get(status, code)
        self.status = status
        self.reason = reason
        self.transient = transient

    @property
    def problem(self) -> str:
        """The message, for a report on one endpoint of several."""
        return str(self).removeprefix(NEEDED)
