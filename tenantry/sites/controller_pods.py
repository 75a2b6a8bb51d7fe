"""The operator's settings for the pods of a tenant's controllers, on any kind of site that has them."""

from collections.abc import Iterable
from ipaddress import IPv4Address
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from tenantry.fleet.plan.cluster import API_PORT
from tenantry.fleet.plan.external_services import address_in
from tenantry.fleet.plan.hosted.names import API_SERVER_LABELS, hosting_namespace
from tenantry.fleet.schema.tenant_file import Taint
from tenantry.fleet.schema.values import Address, HostName, LabelKey, LabelValue, Model, Text, matching
from tenantry.fleet.tenant import Tenant

_CONTROL_PLANE_TAINT = Taint(key="node-role.kubernetes.io/control-plane", effect="NoSchedule")

Amounts = dict[
    Literal["cpu", "memory", "ephemeral-storage"],
    Annotated[Text, matching(r"[0-9]+(\.[0-9]+)?(m|[kMGT]|[KMGT]i)?", "a quantity such as 100m or 128Mi")],
]


class Resources(Model):
    requests: Amounts = Field(default_factory=dict)
    limits: Amounts = Field(default_factory=dict)

    def with_defaults(self) -> dict[str, dict[str, str]]:
        """Returns the requests and limits with their defaults.

        Memory is always capped, because a tenant decides how many objects its controllers load.
        """
        requests, limits = (
            {str(k): v for k, v in self.requests.items()},
            {str(k): v for k, v in self.limits.items()},
        )
        limits.setdefault("memory", max("256Mi", requests.get("memory", "0"), key=_parse_quantity))
        for name, default in (("cpu", "10m"), ("memory", "32Mi")):
            requests.setdefault(name, min(default, limits.get(name, default), key=_parse_quantity))
        return {"requests": requests, "limits": limits}


def _parse_quantity(quantity: str) -> float:
    number = quantity.rstrip("mkKMGTi")
    unit = quantity.removeprefix(number)
    power = -1 if unit == "m" else " KMGT".index(unit[:1].upper() or " ")
    return float(number) * float(1024 if unit.endswith("i") else 1000) ** power


class ControllerPods(Model):
    resources: Resources = Field(default_factory=Resources)
    dns_policy: Literal["ClusterFirst", "Default", "None"] = "ClusterFirst"
    nameservers: list[Address] = Field(default_factory=list, max_length=3)
    host_aliases: dict[HostName, Address] = Field(default_factory=dict)
    node_selector: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    tolerations: list[Taint] = Field(default_factory=list)

    @model_validator(mode="after")
    def _can_resolve(self) -> Self:
        if self.dns_policy == "None" and not self.nameservers:
            raise ValueError("`dnsPolicy: None` needs `nameservers`")
        return self

    def address_of(self, host: str) -> IPv4Address | None:
        """Returns the address at which the pods dial this host, if the file tells."""
        return self.host_aliases.get(host) or address_in(host)

    def pod_spec(self) -> dict[str, Any]:
        """Returns the fields of the pods' spec that these settings give."""
        aliases = sorted(self.host_aliases.items())
        chosen = {
            "dnsPolicy": self.dns_policy,
            "dnsConfig": self.nameservers and {"nameservers": list(map(str, self.nameservers))},
            "hostAliases": [{"ip": str(address), "hostnames": [name]} for name, address in aliases],
            "nodeSelector": self.node_selector,
            "tolerations": tolerations_for(self.tolerations),
        }
        return {name: value for name, value in chosen.items() if value}


def api_destination(tenant: Tenant[Any], address: str) -> dict[str, Any]:
    """Returns the entry of a controller chart's `destinations` that leads to the tenant's API."""
    destination: dict[str, Any] = {"port": API_PORT, "networks": [f"{address}/32"]}
    if tenant.is_hosted:
        # A cluster translates its own load balancers' addresses to a pod's before it applies a policy.
        destination["pods"] = {"namespace": hosting_namespace(tenant.name), "labels": API_SERVER_LABELS}
    return destination


def tolerations_for(taints: Iterable[Taint]) -> list[dict[str, Any]]:
    """Returns a toleration for each taint's key, and for the control plane's.

    One without a key would keep a pod on a dead node for ever.
    """
    pairs = dict.fromkeys((taint.key, taint.effect) for taint in (_CONTROL_PLANE_TAINT, *taints))
    return [{"key": key, "operator": "Exists", "effect": effect} for key, effect in pairs]
