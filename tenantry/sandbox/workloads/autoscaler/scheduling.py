"""The autoscaler's copy of the scheduler: requests, taints, and a node's selector and affinity."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.kubernetes.quantities import amount


def requests_of(pod: Json) -> Counter[str]:
    """Returns thousandths, by resource."""

    def of(container: Json) -> Counter[str]:
        return _thousandths(container.get("resources", {}).get("requests", {}))

    total = sum(map(of, pod["spec"]["containers"]), Counter(pods=1000))
    for container in pod["spec"].get("initContainers", ()):
        total |= of(container)
    return total


def owner_kind(pod: Json) -> str:
    owners = pod["metadata"].get("ownerReferences", ())
    return next((each["kind"] for each in owners if each.get("controller")), "")


def is_fixed(pod: Json) -> bool:
    """Says whether the pod belongs to its node: a DaemonSet's, or a static pod's mirror."""
    return owner_kind(pod) in ("DaemonSet", "Node")


@dataclass
class NodeInfo:
    node: Json
    pods: list[Json] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(self.node["metadata"]["name"])

    def amounts(self, part: str) -> Counter[str]:
        return _thousandths(self.node["status"].get(part, {}))

    def copy(self) -> Self:
        return type(self)(self.node, list(self.pods))

    def fits(self, pod: Json) -> bool:
        free = self.amounts("allocatable")
        free.subtract(total_requests(self.pods))
        return self.admits(pod) and all(free[name] >= asked for name, asked in requests_of(pod).items())

    def admits(self, pod: Json) -> bool:
        spec, labels = pod["spec"], self.node["metadata"].get("labels", {})
        taints = [
            each for each in self.node["spec"].get("taints", ()) if each["effect"] != "PreferNoSchedule"
        ]
        affinity = spec.get("affinity", {}).get("nodeAffinity", {})
        terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms")
        return (
            not self.node["spec"].get("unschedulable")
            and all(any(_tolerates(each, taint) for each in spec.get("tolerations", ())) for taint in taints)
            and spec.get("nodeSelector", {}).items() <= labels.items()
            and (not terms or any(selects(term, labels) for term in terms))
        )


def total_requests(pods: Iterable[Json]) -> Counter[str]:
    return sum(map(requests_of, pods), Counter())


def place(pod: Json, nodes: Iterable[NodeInfo]) -> bool:
    """Puts the pod on the first node that it fits, if there is one."""
    chosen = next((each for each in nodes if each.fits(pod)), None)
    if chosen:
        chosen.pods.append(pod)
    return chosen is not None


def selects(selector: Json, labels: Json) -> bool:
    """Takes a label selector, or a term of a node affinity. One that names a very node selects none."""

    def holds(rule: Json) -> bool:
        is_listed, exists = labels.get(rule["key"]) in rule.get("values", ()), rule["key"] in labels
        verdicts = {"In": is_listed, "NotIn": not is_listed, "Exists": exists, "DoesNotExist": not exists}
        return verdicts.get(rule["operator"], False)

    return (
        "matchFields" not in selector
        and selector.get("matchLabels", {}).items() <= labels.items()
        and all(map(holds, selector.get("matchExpressions", ())))
    )


def _tolerates(toleration: Json, taint: Json) -> bool:
    return (
        toleration.get("effect", taint["effect"]) == taint["effect"]
        and toleration.get("key", taint["key"]) == taint["key"]
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
    )


def _thousandths(quantities: Json) -> Counter[str]:
    return Counter({name: int(amount(each) * 1000) for name, each in quantities.items()})
