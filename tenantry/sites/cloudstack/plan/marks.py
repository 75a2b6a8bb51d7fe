"""The names of a CloudStack tenant's objects, and the marks on them. They are stored.

No create takes tags, and a tag cannot be changed in one step. So a mark is a text of at most 255 characters,
in a field that the create carries and that one update replaces.
"""

import base64
import hashlib
import re
from dataclasses import dataclass
from typing import Self

from tenantry.fleet.plan.schematic import Schematic
from tenantry.fleet.schema.values import Release
from tenantry.sites.cloud.plan import marks
from tenantry.sites.cloud.plan.marks import FORMAT, FORMAT_VERSION, NEWEST_FORMAT, Labels, Mark, MarkError

# Every tenant's network has this name, so that a second tenant in one project cannot make its own.
NETWORK_NAME = "tenantry"
# Of the resource that has its egress rules.
EGRESS_NAME = "egress"

# In the mark of a balancer rule: the pools whose VMs are its members.
POOLS = "tenantry/pools"
# In its place, in the rule that leads to one worker's Talos API.
NODE = "tenantry/node"
# What a node's first config is overwritten with, since CloudStack takes no empty user data.
NO_USER_DATA = base64.b64encode(b"# This node has its config on its disk.\n").decode()
# With a node's name, the key of a tag on the network. It has the node's address, and outlives its VM.
NODE_TAG = "tenantry/node/"

_PREFIX = "tenantry/"
_MARK = re.compile(rf"(?:^| ){_PREFIX}([0-9]+) (.*)", re.DOTALL)
_RECORD_FIELDS = (
    *(marks.TENANT, "tenantry/id", "tenantry/site", "tenantry/contract", "tenantry/pod-subnet"),
    *("tenantry/service-subnet", "tenantry/cni", marks.CA, "tenantry/current-ca", marks.SERIAL),
    marks.BOOTSTRAPPED,
)
_RECORD_PLACE = f"the words in the description of the network {NETWORK_NAME}"


def text_of(labels: Labels, version: int = FORMAT_VERSION) -> str:
    """Returns a mark such as `tenantry/1 stage=held tenant=acme`."""
    pairs = (f"{key.removeprefix(_PREFIX)}={value}" for key, value in sorted(labels.items()) if value)
    return " ".join([f"{_PREFIX}{version}", *pairs])


def labels_in(text: str) -> dict[str, str]:
    """Returns the labels of the mark that ends the text, or none."""
    if not (found := _MARK.search(text)):
        return {}
    pairs = (word.partition("=") for word in found[2].split())
    return {f"{_PREFIX}{key}": value for key, _, value in pairs if value}


def has_newer_format(text: str) -> bool:
    return _format_of(text) > NEWEST_FORMAT


def _format_of(text: str) -> int:
    return int(found[1]) if (found := _MARK.search(text)) else FORMAT_VERSION


def display_name(node: str, labels: Labels) -> str:
    # CloudStack's console lists VMs by it.
    return f"{node} {text_of(labels)}"


@dataclass(frozen=True)
class Record:
    """The site's record of a tenant, in its network's description. There is no room for most keys."""

    mark: Mark
    # Of the controllers' keys.
    generation: int = 0
    # `rotation_digest` of the files' `rotation` when that was last raised.
    rotation: str = "-"

    def encode(self) -> str:
        labels = self.mark.labels()
        values = [labels.get(key, "-") for key in _RECORD_FIELDS[1:]]
        owner = text_of(marks.owned_by(self.mark.tenant), self.mark.format)
        return " ".join([owner, *values, str(self.generation), self.rotation])

    @classmethod
    def decode(cls, text: str) -> Self:
        if has_newer_format(text):
            raise MarkError(f"A newer Tenantry wrote {_RECORD_PLACE}; upgrade this one.")
        words = text.split()[2:]
        if len(words) != len(_RECORD_FIELDS) + 1 or not words[-2].isdecimal():
            raise MarkError(
                f"The description of the network {NETWORK_NAME} was changed by hand. Put it back as "
                "`pulumi stack export` shows it, in the network's `description`."
            )
        *values, generation, rotation = words
        labels = {key: value for key, value in zip(_RECORD_FIELDS[1:], values, strict=True) if value != "-"}
        mark = Mark.of({**labels_in(text), **labels, FORMAT: str(_format_of(text))}, _RECORD_PLACE)
        return cls(mark, int(generation), rotation)


def rotation_digest(rotation: str) -> str:
    return hashlib.sha256(rotation.encode()).hexdigest()[:8] if rotation else "-"


def project_name(tenant: str) -> str:
    return f"tenantry-{tenant}"


def account_name(tenant: str, role: str) -> str:
    return f"tenantry-{tenant}-{role}"


def key_user_name(tenant: str, role: str, generation: int) -> str:
    """A user has one key. So each generation is a user of its own, and two can work at once."""
    return f"{account_name(tenant, role)}.g{generation}"


def affinity_group_name(tenant: str, pool: str) -> str:
    return f"{tenant}-{pool}"


def template_name(talos: Release, schematic: Schematic) -> str:
    return f"talos-{talos}-{schematic.id[:12]}"


def load_balancer_name(tenant: str, listener: str = "") -> str:
    """Returns the name of a listener's address with its rules, or without one, that of the API's."""
    return f"{tenant}-listener-{listener}" if listener else f"{tenant}-api"
