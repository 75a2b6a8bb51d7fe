"""Which versions a running cluster may be taken to."""

from collections.abc import Collection, Iterator

from tenantry.fleet.schema.values import Release

# The Kubernetes 1.x minors that each Talos minor runs.
KUBERNETES_MINORS = {(1, 12): range(30, 36), (1, 13): range(31, 37)}


def version_problems(
    field: str, wanted: Release, running: Collection[Release], former: Release | None
) -> Iterator[str]:
    """Says why a cluster cannot move to the wanted version.

    An upgrade may be reverted while a node still runs the old version, or to `former` if no node can report
    its version.
    """
    oldest, newest = min(running), max(running)
    if wanted[:2] > (oldest.major, oldest.minor + 1):
        step = f"{oldest.major}.{oldest.minor + 1}"
        yield f"`{field}` cannot go from {oldest} to {wanted}, which skips a minor; go to {step} first"
    if wanted < newest and wanted not in {*running, former}:
        yield f"`{field}` cannot go down from {newest} to {wanted}; put it back"


def compatibility_problems(talos: Release, kubelets: Collection[Release]) -> Iterator[str]:
    """Says why this Talos version cannot run the current kubelets.

    Talos is upgraded before Kubernetes, so it must support the Kubernetes that is running.
    """
    minors = KUBERNETES_MINORS.get(talos[:2])
    if minors and (oldest := min(kubelets)).minor < minors[0]:
        yield f"Talos {talos} does not run Kubernetes {oldest}; upgrade `kubernetes` first, by itself"
