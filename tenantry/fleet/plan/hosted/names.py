"""What a hosted control plane's parts are called, and their ports. Users' clusters hold these names."""

ENDPOINT_RELEASE = "endpoint"
CONTROL_PLANE_RELEASE = "control-plane"
SERVICE = "endpoint"
DEPLOYMENTS = ("api-server", "controller-manager", "scheduler", "konnectivity", "signer")
# The controllers' NetworkPolicies select the API server's pods by these.
API_SERVER_LABELS = {"app.kubernetes.io/name": "api-server"}

# Talos asks for its API's certificate at this port, whatever that of the endpoint.
SIGNER_PORT = 50001
KONNECTIVITY_PORT = 8132

# The admission policy in the tenant's cluster that keeps default/kubernetes filled.
ENDPOINTS_POLICY = "tenantry-api-endpoints"
KONNECTIVITY_AGENT = "konnectivity-agent"
# The server's user in the tenant's cluster, and the audience of the agents' tokens.
KONNECTIVITY_SERVER = "system:konnectivity-server"


def hosting_namespace(tenant: str) -> str:
    """Returns a name that no tenant's controllers can have, since they hold the site's tokens."""
    return f"hosted-{tenant}"
