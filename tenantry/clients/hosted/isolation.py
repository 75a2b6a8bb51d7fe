"""Has the management cluster prove that it enforces NetworkPolicy, with pods that dial each other."""

import secrets
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from tenantry.clients.kubernetes.objects import Json, one_line
from tenantry.clients.kubernetes.plain_objects import PlainObjects
from tenantry.clients.waiting import Progress, wait_until
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.hosted.isolation_check import NAME, NAME_LABEL, IsolationCheck
from tenantry.fleet.plan.hosted.names import hosting_namespace
from tenantry.fleet.schema.hosting import Hosting

# On the namespace: when the proof was given. From then on, each API server's pod repeats it as it starts.
PROVED_ANNOTATION = "tenantry/isolation-proved"
# Exit codes of `tenantry-hosted check-isolation`.
NOT_ENFORCED, REACHES_NODE, REACHES_API = 3, 5, 6
_BREACHES = {
    NOT_ENFORCED: (
        "The management cluster does not enforce NetworkPolicy: in {namespace}, a pod reached a port that a "
        "policy forbids. From there, a tenant's API server would reach the operator's networks. Give that "
        "cluster a network plugin that enforces policies, such as Cilium."
    ),
    REACHES_NODE: (
        "The management cluster's NetworkPolicy does not cover a pod's own node: in {namespace}, a pod "
        "reached its kubelet, which no policy allows. A tenant could make its API server read from that "
        "node's ports. Give that cluster a network plugin that applies egress rules to the node too, such as "
        "Cilium."
    ),
    REACHES_API: (
        "The management cluster allows more than the NetworkPolicies in {namespace} do: a pod there reached "
        "that cluster's own API. A tenant could make its API server dial whatever else is opened so. Exempt "
        "the namespace from the network plugin's cluster-wide rules that allow egress."
    ),
}
_KINDS = (("v1", "Pod"), ("networking.k8s.io/v1", "NetworkPolicy"))
_ABANDONED_AFTER = timedelta(minutes=15)


class NotEnforcedError(TenantryError):
    code = "hosted-enforcement"


def require_enforcement(
    management_kubeconfig: str, tenant_name: str, hosting: Hosting, deadline: float, progress: Progress
) -> None:
    """Raises unless NetworkPolicy is enforced in the tenant's namespace. It asks once for each namespace."""
    namespace = {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": hosting_namespace(tenant_name)},
    }
    with PlainObjects(management_kubeconfig) as management:
        if PROVED_ANNOTATION in (management.get(namespace) or {}).get("metadata", {}).get("annotations", {}):
            return
        progress("checking that the management cluster enforces NetworkPolicy")
        # The caller holds the tenant's lock, so what is there was left by a run that was killed.
        _delete_leftovers(management, hosting_namespace(tenant_name), older_than=None)
        prove_enforcement(management, tenant_name, hosting, deadline, progress)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        management.patch(namespace, {"metadata": {"annotations": {PROVED_ANNOTATION: now}}})


def prove_enforcement(
    management: PlainObjects, tenant_name: str, hosting: Hosting, deadline: float, progress: Progress
) -> None:
    """Runs the check now, and deletes its objects afterwards."""
    check = IsolationCheck(hosting_namespace(tenant_name), hosting, secrets.token_hex(3))
    _delete_leftovers(management, check.namespace, older_than=_ABANDONED_AFTER)
    made: list[Json] = []

    def create(manifests: list[Json]) -> None:
        for manifest in manifests:
            made.append(manifest)
            _create(management, manifest, deadline)

    try:
        create([*check.policies(), check.target()])
        diallers = check.diallers(_address_of(management, check.target(), deadline, progress))
        create(diallers)
        wait_until(
            lambda: [problem for pod in diallers if (problem := _unfinished(management.get(pod) or pod))],
            deadline,
            "The check that the management cluster enforces NetworkPolicy did not end in time.",
            progress,
        )
    finally:
        # Pods go first, while their policies still hold. A later check deletes what this one cannot.
        for manifest in reversed(made):
            with suppress(TenantryError):
                management.delete(manifest)


def _create(management: PlainObjects, manifest: Json, deadline: float) -> None:
    def problems() -> list[str]:
        try:
            if management.get(manifest) is None:
                management.create(manifest)
        except TenantryError as error:
            # A new namespace takes no pod until it has its default ServiceAccount.
            if "serviceaccount" not in str(error):
                raise
            return [str(error)]
        return []

    wait_until(problems, deadline, "The management cluster did not take the NetworkPolicy check's pods.")


def _address_of(management: PlainObjects, target: Json, deadline: float, progress: Progress) -> str:
    status: Json = {}

    def problems() -> list[str]:
        pod = management.get(target) or target
        status.update(pod.get("status", {}))
        _raise_if_failed(pod)
        return [] if status.get("podIP") and status.get("phase") == "Running" else [_waiting_for(pod)]

    heading = (
        "A pod that checks NetworkPolicy did not start in the management cluster. "
        "Check `image` and `nodeSelector` under `management.hosting`."
    )
    wait_until(problems, deadline, heading, progress)
    return str(status["podIP"])


def _unfinished(pod: Json) -> str | None:
    _raise_if_failed(pod)
    return None if pod.get("status", {}).get("phase") == "Succeeded" else _waiting_for(pod)


def _raise_if_failed(pod: Json) -> None:
    if pod.get("status", {}).get("phase") != "Failed":
        return
    ended = _container_state(pod).get("terminated", {})
    if breach := _BREACHES.get(ended.get("exitCode")):
        raise NotEnforcedError(breach.format(namespace=pod["metadata"]["namespace"]))
    reason = ended.get("message") or pod["status"].get("message") or f"exit code {ended.get('exitCode')}"
    raise TenantryError(
        f"Whether the management cluster enforces NetworkPolicy is unknown, since {_name(pod)} failed: "
        f"{one_line(reason)}. Check that its pods can reach each other, and `management.hosting.image`."
    )


def _waiting_for(pod: Json) -> str:
    status, waiting = pod.get("status", {}), _container_state(pod).get("waiting", {})
    unmet = (each.get("message") for each in status.get("conditions", ()) if each["type"] == "PodScheduled")
    reason = waiting.get("message") or waiting.get("reason") or next(unmet, None)
    return f"{_name(pod)}: {one_line(reason or status.get('phase', 'it is gone'))}"


def _container_state(pod: Json) -> Json:
    containers = pod.get("status", {}).get("containerStatuses") or [{}]
    return dict(containers[0].get("state", {}))


def _name(pod: Json) -> str:
    return f"Pod {pod['metadata']['namespace']}/{pod['metadata']['name']}"


def _delete_leftovers(management: PlainObjects, namespace: str, older_than: timedelta | None) -> None:
    for version, kind in _KINDS:
        for each in list(management.objects(version, kind, namespace, labelSelector=f"{NAME_LABEL}={NAME}")):
            age = datetime.now(UTC) - datetime.fromisoformat(each["metadata"]["creationTimestamp"])
            if older_than is None or age > older_than:
                management.delete(each)
