"""What every kind of site must let through for a tenant whose control plane is hosted."""

from tenantry.fleet.plan.cluster import API_PORT
from tenantry.fleet.plan.hosted.names import KONNECTIVITY_PORT, SIGNER_PORT

# All that a worker dials of its control plane, which in turn never dials a worker.
ENDPOINT_PORTS = (API_PORT, KONNECTIVITY_PORT, SIGNER_PORT)
# The reason that the firewall rules for those ports give.
HOSTED_CONTROL_PLANE = "hosted control plane"
