"""Finds the objects of a release that are not ready, and what the cluster's events say of them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property

from tenantry.clients.helm import releases
from tenantry.clients.helm.records import Record
from tenantry.clients.helm.releases import ReleaseId
from tenantry.clients.kubernetes.objects import Json, one_line
from tenantry.clients.kubernetes.plain_objects import PlainObjects
from tenantry.fleet.health.add_ons import Stalled

# The kinds that Helm waits for, with their versions. Of a hook, it waits for a Job or a Pod.
_AWAITED = {
    "DaemonSet": "apps/v1",
    "Deployment": "apps/v1",
    "StatefulSet": "apps/v1",
    "PersistentVolumeClaim": "v1",
    "Pod": "v1",
    "Service": "v1",
}
_HOOKS = {"Job": "batch/v1", "Pod": "v1"}
_MOST_OBJECTS = 10
_MOST_CAUSES = 3


class ReleaseHealth:
    """One look at a cluster, which may serve for several releases."""

    def __init__(self, api: PlainObjects) -> None:
        self._api = api
        self._listed = cache(lambda version, kind, namespace: list(api.objects(version, kind, namespace)))

    def stalled(self, release: ReleaseId, records: Sequence[Record]) -> list[Stalled]:
        own = [each for each in self._unready if releases.owner_of(each) == release]
        return [
            Stalled(_title(each), shortfall(each), self._causes(each))
            for each in [*self._unfinished_hooks(release, records), *own][:_MOST_OBJECTS]
        ]

    def deleted(self, release: ReleaseId, records: Sequence[Record], objects: Iterable[Json]) -> list[str]:
        """Names those of the objects that the deployed revision has, and the cluster does not."""
        return [
            _title(each)
            for each in map(release.owning, objects)
            if any(record.is_deployed and record.holds(each) for record in records)
            and self._api.get(each) is None
        ]

    @cached_property
    def _unready(self) -> list[Json]:
        return [
            each
            for kind, version in _AWAITED.items()
            for each in releases.managed_objects(self._api, version, kind)
            if shortfall(each)
        ]

    def _unfinished_hooks(self, release: ReleaseId, records: Sequence[Record]) -> Iterator[Json]:
        for kind, name in sorted({hook for each in records for hook in each.unfinished_hooks()}):
            like = {
                "apiVersion": _HOOKS.get(kind),
                "kind": kind,
                "metadata": release._asdict() | {"name": name},
            }
            if kind in _HOOKS and (live := self._api.get(like)) and shortfall(live):
                yield live

    def _causes(self, stalled: Json) -> list[str]:
        """Events end after an hour, so the objects' own status is read too."""
        namespace, family = stalled["metadata"]["namespace"], self._with_dependents(stalled)
        kinds = {each["metadata"]["uid"]: each["kind"] for each in family}
        events = [
            each
            for each in self._listed("v1", "Event", namespace)
            if (kind := kinds.get(each["involvedObject"].get("uid")))
            # What a claim waits for comes as a normal event.
            and (each.get("type") == "Warning" or kind == "PersistentVolumeClaim")
        ]
        events.sort(key=lambda each: each.get("lastTimestamp") or each.get("eventTime") or "", reverse=True)
        said = [*((each.get("reason"), each.get("message")) for each in events), *_in_status(family)]
        by_reason: dict[str | None, str] = {}
        for reason, message in said:
            by_reason.setdefault(reason, one_line(message or reason or ""))
        return list(dict.fromkeys(filter(None, by_reason.values())))[:_MOST_CAUSES]

    def _with_dependents(self, stalled: Json) -> list[Json]:
        """Adds its current ReplicaSets, their pods that are not ready, and those pods' unbound claims."""
        namespace, family = stalled["metadata"]["namespace"], [stalled]
        for version, kind in (("apps/v1", "ReplicaSet"), ("v1", "Pod")):
            owners = {each["metadata"]["uid"] for each in family}
            family += [
                each
                for each in self._listed(version, kind, namespace)
                if any(owner["uid"] in owners for owner in each["metadata"].get("ownerReferences", ()))
                and shortfall(each)
            ]
        volumes = [volume for each in family for volume in each["spec"].get("volumes", ())]
        names = {each.get("persistentVolumeClaim", {}).get("claimName") for each in volumes}
        claims = self._listed("v1", "PersistentVolumeClaim", namespace)
        return [*family, *(each for each in claims if each["metadata"]["name"] in names and shortfall(each))]


def _title(live: Json) -> str:
    return one_line(f"{live['kind']} {live['metadata']['namespace']}/{live['metadata']['name']}")


def shortfall(live: Json) -> str:
    """Says how an object is not ready, or nothing if it is."""
    spec, status = live["spec"], live.get("status", {})
    match live["kind"]:
        case "PersistentVolumeClaim":
            return "" if status.get("phase") == "Bound" else "is not bound"
        case "Service":
            is_waiting = spec.get("type") == "LoadBalancer" and not spec.get("externalIPs")
            return (
                "has no address" if is_waiting and not status.get("loadBalancer", {}).get("ingress") else ""
            )
        case "Job":
            return "" if status.get("succeeded") else "has not completed"
        case "Pod":
            is_ready = any(
                (each["type"], each["status"]) == ("Ready", "True") for each in status.get("conditions", ())
            )
            return "" if is_ready or status.get("phase") == "Succeeded" else "is not ready"
    return _missing_pods(live)


def _missing_pods(workload: Json) -> str:
    spec, status = workload["spec"], workload.get("status", {})
    if workload["kind"] == "DaemonSet":
        wanted, ready = status.get("desiredNumberScheduled", 0), status.get("numberReady", 0)
        outdated = wanted - status.get("updatedNumberScheduled", 0)
    else:
        wanted, ready = spec["replicas"], status.get("readyReplicas", 0)
        outdated = status.get("replicas", 0) - status.get("updatedReplicas", 0)
    if ready < wanted:
        return f"has {ready} of {wanted} pods ready"
    strategy = spec.get("updateStrategy", {})
    rolls_by_itself = not (
        workload["kind"] == "ReplicaSet"
        or spec.get("paused")
        or strategy.get("type") == "OnDelete"
        or strategy.get("rollingUpdate", {}).get("partition")
    )
    is_seen = status.get("observedGeneration") == workload["metadata"]["generation"]
    return "has not finished rolling out" if not is_seen or (outdated and rolls_by_itself) else ""


def _in_status(family: Sequence[Json]) -> Iterator[tuple[str | None, str | None]]:
    """Yields reasons and messages, with the reason that an event about the same thing would have."""
    for status in (each.get("status", {}) for each in family):
        for condition in status.get("conditions", ()):
            if (condition["type"], condition["status"]) in (("ReplicaFailure", "True"), ("Failed", "True")):
                yield condition.get("reason"), condition.get("message")
            elif (condition["type"], condition["status"]) == ("PodScheduled", "False"):
                yield "FailedScheduling", condition.get("message")
        for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
            state = container.get("state", {})
            ended = state.get("terminated") or container.get("lastState", {}).get("terminated")
            if ended and ended["exitCode"]:
                last_line = ended.get("message", "").strip().rpartition("\n")[2] or ended.get("reason", "")
                yield (
                    "Exited",
                    f"container {container['name']} exited with code {ended['exitCode']} {last_line}",
                )
            elif message := state.get("waiting", {}).get("message"):
                yield "Failed", message
