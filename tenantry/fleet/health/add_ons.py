"""Says why an add-on has not started, and what to do about it."""

from collections.abc import Sequence
from dataclasses import dataclass

from tenantry.fleet.findings import Finding, failed, ok, warning

# The runner finds a run's last explanation of a release by these words.
NOT_STARTED = "it has not started:"

_REMEDIES = {
    "violates PodSecurity": (
        "If its pods need those rights, give the add-on `podSecurity: privileged`, or else change its pods"
    ),
    "has no address": "Set `loadBalancer: true`, or give the Service another type",
    "no storage class is set": "Name a StorageClass that the cluster has, or install one first",
}


@dataclass(frozen=True)
class Stalled:
    """An object of a release that is not ready."""

    # Its kind, namespace and name.
    title: str
    # Such as "has 0 of 2 pods ready".
    state: str
    # What the cluster's events and its pods say, the latest first.
    causes: Sequence[str] = ()

    def __str__(self) -> str:
        text = ": ".join(filter(None, [f"{self.title} {self.state}", "; ".join(self.causes)]))
        remedies = [remedy for sign, remedy in _REMEDIES.items() if sign in text]
        return ". ".join([text.removesuffix("."), *remedies])


def diagnose_add_on(
    tenant: str, name: str, statuses: Sequence[str], stalled: Sequence[Stalled], deleted: Sequence[str] = ()
) -> list[Finding]:
    """`statuses` are those of the revisions that Helm has not superseded."""
    remedy = f"`tenantry up {tenant} --force` makes it again"
    if problems := [*(f"{title} was deleted; {remedy}" for title in deleted), *map(str, stalled)]:
        return [failed("add-on-not-ready", f"add-on {name}: {each}") for each in problems]
    if not statuses:
        message = f"add-on {name} is not installed; run `tenantry up {tenant} --refresh`"
        return [warning("add-on-not-installed", message)]
    if "deployed" not in statuses:
        message = f"the install of add-on {name} failed or has not ended; run `tenantry up {tenant}`"
        return [failed("add-on-not-ready", message)]
    return [ok("add-on", f"add-on {name} runs")]
