"""The site's record of a tenant, which is kept in the labels of its namespace."""

import hashlib
from dataclasses import dataclass
from typing import Self

from tenantry.sites.cloud.plan.marks import FORMAT, Labels, Mark, MarkError
from tenantry.sites.kubevirt.plan.objects import namespace_of

_ROTATION = "tenantry/rotation"
_NUMBERS = {
    "generation": "tenantry/generation",
    "most_nodes": "tenantry/most-nodes",
    "most_disk": "tenantry/most-disk",
}


@dataclass(frozen=True)
class Record:
    mark: Mark
    # Counts the controllers' tokens, and has a digest of the `rotation` for which the last were made.
    generation: int
    rotation: str
    # The most VMs, and bytes of their disks, that it has had at once. The quota keeps room for those, since a
    # run that replaces nodes needs it, and the run after it must change nothing.
    most_nodes: int
    most_disk: int

    def steady_labels(self) -> dict[str, str]:
        numbers = {label: str(getattr(self, field)) for field, label in _NUMBERS.items()}
        return {**self.mark.steady_labels(), **numbers, _ROTATION: self.rotation}

    @classmethod
    def of(cls, labels: Labels, tenant: str) -> Self | None:
        """Returns None for a namespace that only keeps a destroyed tenant's volumes."""
        if not {FORMAT, *_NUMBERS.values()} & labels.keys():
            return None
        place = f"the labels of namespace {namespace_of(tenant)}"
        mark = Mark.of(labels, place)
        if damaged := [each for each in _NUMBERS.values() if not labels.get(each, "").isdecimal()]:
            raise MarkError(
                f"The label {damaged[0]} of namespace {namespace_of(tenant)} was changed by hand. Put it "
                "back as `pulumi stack export` shows it."
            )
        numbers = {field: int(labels[label]) for field, label in _NUMBERS.items()}
        return cls(mark, rotation=labels.get(_ROTATION, ""), **numbers)


def rotation_digest(rotation: str) -> str:
    return hashlib.sha256(rotation.encode()).hexdigest()[:8]
