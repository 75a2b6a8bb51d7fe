"""The types by which the runner finds Helm releases in a state. Users' state holds them, so they stay."""

RELEASE = "kubernetes:helm.sh/v3:Release"
ADD_ONS = "tenantry:index:AddOns"


def is_add_on(urn: str) -> bool:
    """Says whether a resource is the release of an add-on, and not that of a site's controller."""
    return f"{ADD_ONS}${RELEASE}::" in urn
