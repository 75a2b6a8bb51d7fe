"""Notices a state in which a refresh would fail for as long as a rotation of the CAs is unfinished."""

from tenantry.automation.engine.state.stored import StoredStack
from tenantry.clients.talos.pki import KUBERNETES


def has_former_login(stored: StoredStack) -> bool:
    """Says whether the tenant's Kubernetes provider still has the old CA. The stack must have its secrets.

    A refresh logs in as the state says, and only the run that comes after it stores the new login.
    """
    secrets = stored.secrets
    if secrets is None or secrets.current_fingerprint == secrets.fingerprint:
        return False
    return any(
        secrets.authority(KUBERNETES).crt not in (each.secret_output("kubeconfig") or "")
        for each in stored.resources
        if (each.type, each.name) == ("pulumi:providers:kubernetes", "tenant")
    )
