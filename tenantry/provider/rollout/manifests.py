"""Applies Talos's bootstrap manifests: kube-proxy, CoreDNS, Flannel and those of the config.

Talos only creates what is missing, so neither an edit nor an upgrade would reach an object that exists.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

import yaml

from tenantry.clients.kubernetes.manifests import name_of
from tenantry.clients.kubernetes.node_admin import NodeAdmin
from tenantry.clients.kubernetes.objects import Json, one_line
from tenantry.clients.waiting import WARNING, TemporaryError
from tenantry.fleet.document import LOADER
from tenantry.fleet.errors import TenantryError, bullet_list
from tenantry.provider.rollout.steps import Steps
from tenantry.provider.rollout.target import Target

_DOWNLOAD_SECONDS = 60
_HEADING = "The bootstrap manifests were not applied"


class BootstrapManifests:
    def __init__(self, steps: Steps, api: NodeAdmin) -> None:
        self._steps, self._api = steps, api
        self._before: set[str] = set()

    def note_objects(self, members: Sequence[Target]) -> None:
        """Notes what the manifests hold before an edit, so that `apply` can name what has left them."""
        for each in members:
            with suppress(TemporaryError):  # it is new, or is down
                self._before = set(map(name_of, _objects_in(each.node.bootstrap_manifests())))
                return

    def apply(self, member: Target, *, is_edited: bool) -> None:
        """Applies a member's manifests. An object that Kubernetes refuses fails only an edit."""
        steps = self._steps
        steps.reset_deadline()
        steps.progress("applying the bootstrap manifests")
        steps.wait_briefly(
            _DOWNLOAD_SECONDS, lambda: list(_unread(member, member.node.bootstrap_manifests()))
        )
        manifests = steps.retry(_HEADING, member.node.bootstrap_manifests)
        objects = _objects_in(manifests)
        left_out = steps.retry(_HEADING, lambda: self._api.apply(objects))
        refusals = [f"Kubernetes refuses {each.name}: {each.refusal}" for each in left_out if each.refusal]
        if refusals and is_edited:
            raise TenantryError(bullet_list(f"{_HEADING} in full. Correct these in `patches`:", refusals))
        warnings = [*(list(_unread(member, manifests)) or _unparsable(member)), *refusals]
        if early := [each.name for each in left_out if not each.refusal]:
            warnings.append(f"Talos creates these once their kind and namespace exist: {', '.join(early)}")
        if gone := sorted(self._before - set(map(name_of, objects))):
            names = ", ".join(gone)
            warnings.append(
                f"these have left the manifests, and stay until you `kubectl delete` them: {names}"
            )
        for each in warnings:
            steps.progress(f"{WARNING}{each}")


def _objects_in(manifests: Mapping[str, list[Json]]) -> list[Json]:
    """Returns the objects in Talos's order, in which namespaces and new kinds come before what needs them."""
    objects = (item for each in manifests.values() for item in each)
    return sorted(objects, key=lambda item: item.get("kind") not in ("Namespace", "CustomResourceDefinition"))


def _inline(member: Target) -> dict[str, str]:
    listed = member.settings["cluster"].get("inlineManifests") or ()
    return {each["name"]: each["contents"] for each in listed if each.get("contents")}


def _unread(member: Target, ids: Collection[str]) -> Iterator[str]:
    # An id is a priority and a name.
    read = {each.partition("-")[2] for each in ids}
    for name in (*_inline(member), *(member.settings["cluster"].get("extraManifests") or ())):
        if name not in read:
            yield f"Talos on {member.name} has not read manifest {one_line(name)}: see `talosctl dmesg`"


def _unparsable(member: Target) -> Iterator[str]:
    """Names the inline manifests of which Talos keeps an earlier text, since it cannot read the new one."""
    for name, contents in _inline(member).items():
        try:
            for _ in yaml.parse(contents, LOADER):
                pass
        except yaml.YAMLError:
            yield f"inline manifest {one_line(name)} is not YAML, so it has no effect"
