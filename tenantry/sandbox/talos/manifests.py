"""The objects that a control-plane node makes in its cluster: Talos's own, and those of its config."""

import base64
import json
import re

import yaml

from tenantry.sandbox.kubernetes.client import Client, Json, KubernetesError
from tenantry.sandbox.talos.machine import Machine

_BOOTSTRAPPERS = "system:bootstrappers:nodes"
_ROLES = ("system:node-bootstrapper", "system:certificates.k8s.io:certificatesigningrequests:nodeclient")


class _GoLoader(yaml.SafeLoader):
    """Gives plain values the types that Go's YAML does, which has no dates and no base 60."""


_GoLoader.yaml_implicit_resolvers = {}
_GoLoader.bool_values = {**yaml.SafeLoader.bool_values, "y": True, "n": False}
for _tag, _pattern in {
    "null": "|~|null|Null|NULL",
    "bool": "y|Y|yes|Yes|YES|n|N|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF",
    "int": "[-+]?(0[0-7_]*|0o[0-7_]+|0b[01_]+|0x[0-9a-fA-F_]+|[1-9][0-9_]*)",
    "float": r"[-+]?(\.[0-9]+|[0-9][0-9_]*(\.[0-9_]*)?)([eE][-+]?[0-9]+)?",
    "merge": "<<",
}.items():
    _GoLoader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def rendered(machine: Machine) -> dict[str, list[Json]]:
    """Returns each manifest's objects, by its id."""
    return {**built_in(machine), **from_config(machine)} if machine.config.is_control_plane else {}


def built_in(machine: Machine) -> dict[str, list[Json]]:
    name, _, secret = machine.config.at("cluster.token").partition(".")
    fields = {"token-id": name, "token-secret": secret, "auth-extra-groups": _BOOTSTRAPPERS}
    fields["usage-bootstrap-authentication"] = "true"
    token = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": f"bootstrap-token-{name}", "namespace": "kube-system"},
        "type": "bootstrap.kubernetes.io/token",
        "data": {key: base64.b64encode(value.encode()).decode() for key, value in fields.items()},
    }
    group = "rbac.authorization.k8s.io"
    bindings = [
        {
            "apiVersion": f"{group}/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": f"talos:{role}"},
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": role},
            "subjects": [{"apiGroup": group, "kind": "Group", "name": _BOOTSTRAPPERS}],
        }
        for role in _ROLES
    ]
    return {
        "01-csr-node-bootstrap": bindings,
        "02-kubelet-bootstrapping-token": [token],
        **_kube_proxy(machine),
    }


def from_config(machine: Machine) -> dict[str, list[Json]]:
    """Returns the config's manifests. Nothing is downloaded, so an extra one has no objects.

    One that Talos rejects keeps its earlier objects, and meanwhile no manifest is removed.
    """
    found: dict[str, list[Json]] = {
        f"99-{url}": [] for url in machine.config.at("cluster.extraManifests", ())
    }
    for each in machine.config.at("cluster.inlineManifests", ()):
        try:
            found[f"99-{each['name']}"] = objects_of(each.get("contents", ""))
        except (ValueError, yaml.YAMLError):
            found = machine.manifests | found
    machine.manifests = found
    return found


def objects_of(contents: str) -> list[Json]:
    """Reads a manifest as Talos does: it cuts the text into documents, and trims each before it parses it."""
    if not contents:
        raise ValueError("error downloading")  # Talos takes it for one with a URL
    texts = [""]
    for line in contents.replace("\r\n", "\n").split("\n"):
        if line.startswith("---") and line[3:].strip()[:1] not in ("", "#"):
            raise ValueError("invalid Yaml document separator")
        if line.startswith("---") and texts[-1]:
            texts.append("")
        else:
            texts[-1] += f"{line}\n"
    objects: list[Json] = []
    for text in map(str.strip, texts):
        document = json.loads(text if text.startswith("{") else json.dumps(yaml.load(text, _GoLoader)))
        if document in (None, {}):
            continue
        if not (isinstance(document, dict) and document.get("kind") and isinstance(document["kind"], str)):
            raise ValueError("Object 'Kind' is missing")
        objects += document["items"] if isinstance(document.get("items"), list) else [document]
    if not all(isinstance(each, dict) for each in objects):
        raise ValueError("items member is not an object")
    return objects


async def create_missing(client: Client, manifests: dict[str, list[Json]]) -> bool:
    """Creates every object that it can, then raises if one was refused. Talos changes none that exists."""
    errors = []
    for item in (item for objects in manifests.values() for item in objects):
        try:
            await client.create(f"{await _collection_of(client, item)}?fieldManager=talos", item)
        except KubernetesError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return True


async def _collection_of(client: Client, item: Json) -> str:
    version = str(item.get("apiVersion"))
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    for each in (await client.get(root)).get("resources", ()):
        if each["kind"] == item["kind"] and "/" not in each["name"]:
            namespace = item.get("metadata", {}).get("namespace", "default")
            return (
                f"{root}/namespaces/{namespace}/{each['name']}"
                if each["namespaced"]
                else f"{root}/{each['name']}"
            )
    raise KubernetesError(f"no matches for kind {item['kind']} in version {version}")


def _kube_proxy(machine: Machine) -> dict[str, list[Json]]:
    if machine.config.at("cluster.proxy.disabled"):
        return {}
    labels = {"k8s-app": "kube-proxy", "tier": "node"}
    flags = [f"--{name}={value}" for name, value in machine.config.at("cluster.proxy.extraArgs", {}).items()]
    image = machine.config.at("cluster.proxy.image")
    containers = [{"name": "kube-proxy", "image": image, "command": ["/usr/local/bin/kube-proxy", *flags]}]
    pod = {"hostNetwork": True, "tolerations": [{"operator": "Exists"}], "containers": containers}
    daemon_set = {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": "kube-proxy", "namespace": "kube-system"},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }
    return {"10-kube-proxy": [daemon_set]}
