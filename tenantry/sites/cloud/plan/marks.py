"""The labels by which Tenantry knows a tenant and its servers on a cloud. They are stored."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from ipaddress import IPv4Network
from typing import Self

from tenantry.fleet.errors import TenantryError

Labels = Mapping[str, str]

FORMAT_VERSION = 1
# Only of the record of a tenant whose control plane is hosted, to which an older Tenantry would give servers.
HOSTED_FORMAT = NEWEST_FORMAT = 2

# On every object.
TENANT = "tenantry/tenant"
# On a server. CA is the cluster's first, as in the mark.
POOL = "tenantry/pool"
IDENTITY = "tenantry/identity"
STAGE = "tenantry/stage"
CA = "tenantry/ca"
# On a listener's load balancer.
LISTENER = "tenantry/listener"
# In the mark.
FORMAT = "tenantry/format"
SERIAL = "tenantry/serial"
BOOTSTRAPPED = "tenantry/bootstrapped"


class Stage(StrEnum):
    # It has its config in its user data, and was never started.
    HELD = "held"
    STARTED = "started"
    # It has left the cluster, and would rejoin if it were started.
    RETIRED = "retired"


class MarkError(TenantryError):
    code = "record-unreadable"


@dataclass(frozen=True)
class Mark:
    """The site's record of a tenant, which is kept in the labels of one of its objects."""

    tenant: str
    id: int
    site: str
    contract: str
    pod_subnet: IPv4Network
    service_subnet: IPv4Network
    cni: str
    # The fingerprints of the cluster's first CA, and of the newest if that was ever replaced.
    ca: str = ""
    current_ca: str = ""
    serial: int = 0
    bootstrapped: bool = False
    is_hosted: bool = False

    @property
    def format(self) -> int:
        return HOSTED_FORMAT if self.is_hosted else FORMAT_VERSION

    def labels(self) -> dict[str, str]:
        every = {
            FORMAT: str(self.format),
            TENANT: self.tenant,
            "tenantry/id": str(self.id),
            "tenantry/site": self.site,
            "tenantry/contract": self.contract,
            # A label's value cannot have a slash.
            "tenantry/pod-subnet": str(self.pod_subnet).replace("/", "-"),
            "tenantry/service-subnet": str(self.service_subnet).replace("/", "-"),
            "tenantry/cni": self.cni,
            CA: self.ca,
            "tenantry/current-ca": self.current_ca,
            SERIAL: str(self.serial),
            BOOTSTRAPPED: str(self.bootstrapped).lower(),
        }
        return {key: value for key, value in every.items() if value}

    def steady_labels(self) -> dict[str, str]:
        """Leaves out the serial and `bootstrapped`, so that a preview can tell an edit from any run."""
        return {key: value for key, value in self.labels().items() if key not in (SERIAL, BOOTSTRAPPED)}

    @classmethod
    def of(cls, labels: Labels, place: str) -> Self:
        """Raises a `MarkError` that names the place if the labels are damaged, or of a newer format."""
        try:
            if int(labels[FORMAT]) > NEWEST_FORMAT:
                raise MarkError(f"A newer Tenantry wrote {place}; upgrade this one.")
            return cls(
                tenant=labels[TENANT],
                id=int(labels["tenantry/id"]),
                site=labels["tenantry/site"],
                contract=labels["tenantry/contract"],
                pod_subnet=IPv4Network(labels["tenantry/pod-subnet"].replace("-", "/")),
                service_subnet=IPv4Network(labels["tenantry/service-subnet"].replace("-", "/")),
                cni=labels["tenantry/cni"],
                ca=labels.get(CA, ""),
                current_ca=labels.get("tenantry/current-ca", ""),
                serial=int(labels[SERIAL]),
                # Only a clear "false" lets a run treat the cluster as one without data.
                bootstrapped=labels.get(BOOTSTRAPPED) != "false",
                is_hosted=int(labels[FORMAT]) == HOSTED_FORMAT,
            )
        except (KeyError, ValueError) as error:
            fault = f"{error.args[0]} is missing" if isinstance(error, KeyError) else str(error)
            raise MarkError(
                f"{place[0].upper()}{place[1:]} were changed by hand: {fault}. Put them back "
                "as `pulumi stack export` shows them."
            ) from None

    def encode(self) -> str:
        """Returns the text for `SiteState.record` and `LiveTenant.record`.

        It leaves `bootstrapped` out, which the rollout writes to the site but not to the state.
        """
        return json.dumps({k: v for k, v in self.labels().items() if k != BOOTSTRAPPED}, sort_keys=True)


def owned_by(tenant: str) -> dict[str, str]:
    return {TENANT: tenant}


def stage_of(labels: Labels) -> Stage:
    """Takes a server whose label is missing or unknown for started, so that no run replaces it."""
    return Stage(labels[STAGE]) if labels.get(STAGE) in list(Stage) else Stage.STARTED
