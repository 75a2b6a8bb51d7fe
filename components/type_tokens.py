"""The types by which the runner finds Helm releases in a state. Users' state holds them, so they stay."""

RELEASE = "kubernetes:helm.sh/v3:Release"
ADD_ONS = "tenantry:index:AddOns"
HOSTED = "tenantry:index:HostedControlPlane"
LISTENERS = "tenantry:index:Listeners"


def is_add_on(urn: str) -> bool:
    """Says whether a resource is the release of an add-on or of the listeners, and not a controller's."""
    return any(f"{parent}${RELEASE}::" in urn for parent in (ADD_ONS, LISTENERS))
