"""Hetzner's errors. Clients go by the code; the wording of each message is the simulator's own."""

from typing import Any

_STATUSES = {
    400: "json_error",
    401: "unauthorized",
    403: "forbidden resource_limit_exceeded token_readonly",
    404: "not_found firewall_resource_not_found",
    405: "method_not_allowed",
    409: "conflict uniqueness_error",
    410: "deprecated_api_endpoint",
    412: "resource_unavailable placement_error source_port_already_used",
    422: """
        invalid_input service_error unsupported_error resource_in_use firewall_already_applied
        firewall_managed_by_label_selector private_net_only_server server_already_added invalid_server_type
        server_not_stopped server_already_attached networks_overlap ip_not_available no_subnet_available
        must_be_unassigned primary_ip_assigned primary_ip_already_assigned primary_ip_datacenter_mismatch
        primary_ip_version_mismatch server_has_ipv4 server_has_ipv6 server_is_load_balancer_target
        invalid_load_balancer_type load_balancer_already_attached load_balancer_not_attached_to_network
        missing_ipv4 server_not_attached_to_network target_already_defined volume_already_attached
        no_space_left_in_location targets_without_use_private_ip
    """,
    423: "locked protected",
    429: "rate_limit_exceeded",
    500: "server_error",
    # This code is not Hetzner's. It refuses what Hetzner would do and the simulator cannot.
    501: "not_simulated",
    502: "bad_gateway",
    503: "unavailable maintenance",
    504: "timeout",
}
STATUS_OF = {code: status for status, codes in _STATUSES.items() for code in codes.split()}


class ApiError(Exception):
    def __init__(
        self, code: str, message: str, details: dict[str, Any] | None = None, status: int | None = None
    ) -> None:
        super().__init__(message)
        self.code, self.details, self.status = code, details, status or STATUS_OF[code]


def invalid(field: str, message: str) -> ApiError:
    details = {"fields": [{"name": field, "messages": [message]}]}
    return ApiError("invalid_input", f"invalid input in field '{field}': {message}", details)


def not_simulated(what: str) -> ApiError:
    return ApiError("not_simulated", f"the sandbox does not simulate {what}")


def injected(message: str, status: int) -> ApiError:
    """Returns a fault's error. A message that is one of Hetzner's codes chooses the code and the status."""
    if message in STATUS_OF:
        return ApiError(message, "injected fault")
    return ApiError(_STATUSES.get(status, "server_error").split()[0], message, status=status)
