"""Checks that a hosted control plane's pods hold nothing of the operator's, and are as installed."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from tenantry.fleet.document import value_in
from tenantry.fleet.plan.hosted import flags, isolation_check
from tenantry.fleet.plan.hosted.names import CONTROL_PLANE_RELEASE

Json = dict[str, Any]

_HOST_NAMESPACES = ("hostNetwork", "hostPID", "hostIPC")
# What decides what a pod runs, what it may write, and where its names lead.
_POD_FIELDS = ("volumes", "hostAliases", "securityContext")
_CONTAINER_FIELDS = ("image", "command", "args", "env", "envFrom", "volumeMounts", "securityContext")
_CONTAINER_LISTS = ("initContainers", "containers", "ephemeralContainers")
# Tenantry's own, for a Kubernetes before 1.33.
_OWN_FLAG = "--cloud-provider=external"


def title(found: Json) -> str:
    return f"{found['kind']} {found['metadata']['name']}"


def pod_spec(found: Json) -> Json:
    """Takes a Pod, or a workload that has a template of one."""
    spec: Json = found["spec"] if found["kind"] == "Pod" else found["spec"]["template"]["spec"]
    return spec


def containers_in(spec: Json) -> list[Json]:
    return [each for key in _CONTAINER_LISTS for each in spec.get(key) or ()]


def images_of(found: Json) -> list[str]:
    return [each["image"] for each in containers_in(pod_spec(found))]


def confinement_problems(found: Json) -> Iterator[str]:
    """An admission webhook can give a Pod what its template lacks, so both are checked."""
    spec = pod_spec(found)
    if spec.get("automountServiceAccountToken") is not False:
        yield f"{title(found)} gets a service-account token of the management cluster"
    yield from (f"{title(found)} has {key}" for key in _HOST_NAMESPACES if spec.get(key))
    for container in containers_in(spec):
        if not value_in(container, ("securityContext", "readOnlyRootFilesystem")):
            yield f"{title(found)} has a writable root in {container['name']}"
    for volume in spec.get("volumes") or ():
        is_own_secret = value_in(volume, ("secret", "secretName")) == CONTROL_PLANE_RELEASE
        if not (is_own_secret or volume.keys() & {"configMap", "persistentVolumeClaim"}):
            source = ", ".join(sorted(volume.keys() - {"name"}))
            yield f"{title(found)} mounts {volume['name']} ({source}), which is not the control plane's"


def edits(live: Json, installed: Json | None) -> Iterator[str]:
    """Compares a workload or a ConfigMap with Helm's record of it."""
    if installed is None:
        yield f"{title(live)} is no part of the control plane"
    elif live["kind"] == "ConfigMap":
        if live.get("data") != installed.get("data"):
            yield f"{title(live)} was edited"
    elif changed := list(_changed_fields(live["spec"]["template"], installed["spec"]["template"])):
        yield f"{title(live)} was edited: {', '.join(changed)}"


def _changed_fields(live: Json, installed: Json) -> Iterator[str]:
    """Takes two templates of a pod."""
    # Its labels decide which policies and Services it has.
    if live["metadata"].get("labels") != installed["metadata"].get("labels"):
        yield "its labels"
    for field in _POD_FIELDS:
        if not _holds(live["spec"].get(field, []), installed["spec"].get(field, [])):
            yield f"its {field}"
    ours = {each["name"]: each for each in containers_in(installed["spec"])}
    theirs = {each["name"]: each for each in containers_in(live["spec"])}
    yield from (f"container {name}" for name in sorted(ours.keys() ^ theirs.keys()))
    for name in sorted(ours.keys() & theirs.keys()):
        for field in _CONTAINER_FIELDS:
            if not _holds(theirs[name].get(field, []), ours[name].get(field, [])):
                yield f"`{field}` of {name}"


def _holds(live: object, written: object) -> bool:
    """Says whether a value is as it was written, apart from the defaults that the API adds to a mapping."""
    if isinstance(live, dict) and isinstance(written, dict):
        return all(_holds(live.get(key), each) for key, each in written.items())
    if isinstance(live, list) and isinstance(written, list):
        return len(live) == len(written) and all(map(_holds, live, written))
    return live == written


def stranger_problems(pod: Json, images: Collection[str]) -> Iterator[str]:
    """Takes the images that the release has. A pod that is about to be replaced has an older tag."""
    metadata = pod["metadata"]
    if metadata.get("labels", {}).get(isolation_check.NAME_LABEL) == isolation_check.NAME:
        return
    if not {each["kind"] for each in metadata.get("ownerReferences", ())} & {"ReplicaSet", "StatefulSet"}:
        yield f"{title(pod)} is no part of the control plane"
        return
    repositories = set(map(_repository, images))
    for image in images_of(pod):
        if _repository(image) not in repositories:
            yield f"{title(pod)} runs {image}, which is not one of the control plane's images"


def _repository(image: str) -> str:
    folder, slash, name = image.partition("@")[0].rpartition("/")
    return f"{folder}{slash}{name.partition(':')[0]}"


def flag_problems(extra: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Takes the flags that the release was given beside its chart's, by server."""
    for server, given in extra.items():
        for flag in given:
            name, _, value = flag.removeprefix("--").partition("=")
            form = flags.ALLOWED.get(server, {}).get(name)
            if flag != _OWN_FLAG and not (form and form.accepts(value)):
                yield f"the release gives {server} a --{name} that no tenant may set"
