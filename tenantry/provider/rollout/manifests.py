"""Applies Talos's bootstrap manifests: kube-proxy, CoreDNS, Flannel and those of the config.

Talos only creates what is missing, so neither an edit nor an upgrade would reach an object that exists.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from tenantry.clients.kubernetes.manifests import NotApplied, name_of
from tenantry.clients.kubernetes.node_admin import NodeAdmin
from tenantry.clients.kubernetes.objects import Json, one_line
from tenantry.clients.waiting import WARNING, TemporaryError
from tenantry.fleet.errors import TenantryError, bullet_list
from tenantry.fleet.plan.machine_config import value_at
from tenantry.provider.rollout.inline_manifests import UnreadableError, matches, parse
from tenantry.provider.rollout.node_spec import NodeSpec
from tenantry.provider.rollout.steps import Steps
from tenantry.provider.rollout.target import Target

_DOWNLOAD_SECONDS = 60
_HEADING = "The bootstrap manifests were not applied"
# A manifest's id is a priority and a name. This is the priority of the inline and the extra ones.
_OF_THE_CONFIG = "99-"


class BootstrapManifests:
    def __init__(self, steps: Steps, api: NodeAdmin) -> None:
        self._steps, self._api = steps, api
        self._before: list[Json] = []

    def note_objects(self, members: Sequence[Target]) -> None:
        """Notes what the manifests hold before an edit, so that `apply` can tell what it has changed."""
        for each in members:
            with suppress(TemporaryError):  # it is new, or is down
                self._before = _objects_in(each.node.bootstrap_manifests())
                return

    def apply(self, member: Target, *, is_edited: bool, stored: NodeSpec | None = None) -> None:
        """Applies a member's manifests. Only what an edit has changed can fail it, and the rest is warned of.

        `stored` is a control-plane node as of the last run that succeeded.
        """
        steps = self._steps
        steps.reset_deadline()
        steps.progress("applying the bootstrap manifests")
        inline, unreadable = _parse_inline(member)
        awaited = _edited_inline(member, stored, readable=inline) if is_edited else set()
        if rejected := [problem for name, problem in unreadable.items() if name in awaited]:
            raise TenantryError(bullet_list(f"{_HEADING}. Correct these in `patches`:", rejected))

        def unread() -> dict[str, str]:
            return _unread(member, inline, _read(member))

        if awaited:
            steps.wait(_HEADING, lambda: [problem for name, problem in unread().items() if name in awaited])
        steps.wait_briefly(_DOWNLOAD_SECONDS, lambda: list(unread().values()))
        steps.reset_deadline()
        manifests = steps.retry(_HEADING, lambda: _read(member))
        objects = _objects_in(manifests)
        left_out = steps.retry(_HEADING, lambda: self._api.apply(objects))
        refused = [each for each in left_out if each.refusal]
        edited = self._edited_objects(manifests, stored) if refused and is_edited else set()
        if failures := [_refusal(each) for each in refused if each.name in edited]:
            raise TenantryError(bullet_list(f"{_HEADING} in full. Correct these in `patches`:", failures))
        warnings = [
            *unreadable.values(),
            *_unread(member, inline, manifests).values(),
            *map(_refusal, refused),
        ]
        if early := [each.name for each in left_out if not each.refusal]:
            warnings.append(f"Talos creates these once their kind and namespace exist: {', '.join(early)}")
        if gone := sorted(set(map(name_of, self._before)) - set(map(name_of, objects))):
            names = ", ".join(gone)
            warnings.append(
                f"these have left the manifests, and stay until you `kubectl delete` them: {names}"
            )
        for each in warnings:
            steps.progress(f"{WARNING}{each}")

    def _edited_objects(self, manifests: Mapping[str, list[Json]], stored: NodeSpec | None) -> set[str]:
        """Returns the names of the objects that an edit has added or changed.

        A node keeps the edit of a run that failed, so the stored patches decide wherever they can. Then a
        retry fails as well, and a revert does not.
        """
        old_urls = {f"{_OF_THE_CONFIG}{url}" for url in _listed(stored, "extraManifests")}
        old_inline: list[Json] = []
        for each in _listed(stored, "inlineManifests"):
            with suppress(UnreadableError):
                old_inline += parse(each.get("contents") or "")

        def is_old(key: str, item: Json) -> bool:
            if stored and key.startswith(_OF_THE_CONFIG):
                return key in old_urls or any(matches(each, item) for each in old_inline)
            return item in self._before

        return {name_of(item) for key, items in manifests.items() for item in items if not is_old(key, item)}


def _refusal(refused: NotApplied) -> str:
    return f"Kubernetes refuses {refused.name}: {refused.refusal}"


def _objects_in(manifests: Mapping[str, list[Json]]) -> list[Json]:
    """Returns the objects in Talos's order, in which namespaces and new kinds come before what needs them."""
    objects = (item for each in manifests.values() for item in each)
    return sorted(objects, key=lambda item: item.get("kind") not in ("Namespace", "CustomResourceDefinition"))


def _inline(member: Target) -> dict[str, str]:
    listed = member.settings["cluster"].get("inlineManifests") or ()
    return {each["name"]: each.get("contents") or "" for each in listed}


def _urls(member: Target) -> list[str]:
    return member.settings["cluster"].get("extraManifests") or []


def _listed(stored: NodeSpec | None, key: str) -> list[Any]:
    """Returns the entries that a node's patches add to a list under `cluster`."""
    lists = (value_at(json.loads(each), f"cluster.{key}") for each in (stored.patches if stored else ()))
    return [entry for each in lists if isinstance(each, list) for entry in each]


def _read(member: Target) -> dict[str, list[Json]]:
    """Returns its manifests, without the removed ones that Talos keeps for as long as another one fails."""
    wanted = {_OF_THE_CONFIG + name for name in (*_inline(member), *_urls(member))}
    found = member.node.bootstrap_manifests()
    return {key: each for key, each in found.items() if key in wanted or not key.startswith(_OF_THE_CONFIG)}


def _parse_inline(member: Target) -> tuple[dict[str, list[Json]], dict[str, str]]:
    """Returns the objects of each inline manifest that Talos can read, and the problem of each other one."""
    parsed, problems = {}, {}
    for name, contents in _inline(member).items():
        try:
            parsed[name] = parse(contents)
        except UnreadableError as error:
            problems[name] = f"inline manifest {one_line(name)} has no effect: {error}"
    return parsed, problems


def _edited_inline(member: Target, stored: NodeSpec | None, readable: Collection[str]) -> set[str]:
    """Returns the names of the inline manifests that this run has to bring into effect."""
    if stored and stored.manifests == member.spec.manifests:
        return set(readable)  # it is a revert, and the run that failed may have edited any of them
    earlier = [(each.get("name"), each.get("contents") or "") for each in _listed(stored, "inlineManifests")]
    return {name for name, contents in _inline(member).items() if (name, contents) not in earlier}


def _unread(
    member: Target, inline: Mapping[str, list[Json]], manifests: Mapping[str, list[Json]]
) -> dict[str, str]:
    """Returns a problem for each manifest that Talos lacks, or of which it has an earlier text."""
    names = [name for name in inline if not matches(inline[name], manifests.get(_OF_THE_CONFIG + name))]
    names += [url for url in _urls(member) if _OF_THE_CONFIG + url not in manifests]
    return {
        name: f"Talos on {member.name} has not read manifest {one_line(name)}: correct it, or a URL in "
        "`extraManifests` that holds it up. `talosctl dmesg` says which"
        for name in names
    }
