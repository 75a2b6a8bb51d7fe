"""What every kind of site must let through for a tenant whose control plane is hosted."""

from collections.abc import Iterator
from typing import Any

from tenantry.fleet.plan.cluster import API_PORT
from tenantry.fleet.plan.hosted.names import KONNECTIVITY_PORT, SIGNER_PORT
from tenantry.fleet.plan.prerequisites import Prerequisite
from tenantry.fleet.tenant import Tenant

# All that a worker dials of its control plane, which in turn never dials a worker.
ENDPOINT_PORTS = (API_PORT, KONNECTIVITY_PORT, SIGNER_PORT)
# The reason that the firewall rules for those ports give.
HOSTED_CONTROL_PLANE = "hosted control plane"


def routes(tenant: Tenant[Any]) -> Iterator[Prerequisite]:
    if tenant.is_hosted:
        yield Prerequisite(
            "Route to the control plane",
            "to the address that the management cluster's load balancer gives it, from the workers on TCP "
            f"ports {API_PORT}, {KONNECTIVITY_PORT} and {SIGNER_PORT}, and from the runner on {API_PORT}.",
        )
