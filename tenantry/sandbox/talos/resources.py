"""What `talosctl get` shows of a machine, and what Talos renders from its config."""

import base64
import hashlib
import json
from collections.abc import Callable, Iterator
from typing import Any

from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.talos.machine import Machine
from tenantry.sandbox.talos.wire import MESSAGES

_BOOTSTRAPPERS = "system:bootstrappers:nodes"
_ROLES = ("system:node-bootstrapper", "system:certificates.k8s.io:certificatesigningrequests:nodeclient")
_SERVERS = {
    "kube-apiserver": "apiServer",
    "kube-controller-manager": "controllerManager",
    "kube-scheduler": "scheduler",
}


def bootstrap_manifests(machine: Machine) -> dict[str, list[Json]]:
    if not machine.config.is_control_plane:
        return {}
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


def static_pods(machine: Machine) -> dict[str, Json]:
    def pod(name: str, settings: Json) -> Json:
        version = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]
        metadata = {"name": name, "namespace": "kube-system", "labels": {"k8s-app": name}}
        return {
            "metadata": {**metadata, "annotations": {"talos.dev/config-version": version}},
            "spec": {"hostNetwork": True, "containers": [{"name": name, "image": settings["image"]}]},
        }

    servers = _SERVERS if machine.config.is_control_plane else {}
    return {name: pod(name, machine.config.at(f"cluster.{part}")) for name, part in servers.items()}


def listed(machine: Machine, kind: str) -> Iterator[Any]:
    if kind == "ResourceDefinitions.meta.cosi.dev":
        for name, (namespace, alias, _) in _KINDS.items():
            spec = MESSAGES["Definition"](
                resource_type=name,
                display_type=name.partition("s.")[0],
                default_namespace=namespace,
                all_aliases=[alias, f"{alias}s"],
            )
            yield _resource("meta", kind, name.lower(), {"proto_spec": spec.SerializeToString()})
    elif kind in _KINDS:
        namespace, _, find = _KINDS[kind]
        for name, content in find(machine).items():
            # JSON quotes all text. PyYAML leaves a hash like 741649e9 bare, which Go reads as a number.
            yield _resource(namespace, kind, name, {"yaml_spec": json.dumps(content)})


def _resource(namespace: str, kind: str, name: str, spec: Json) -> Any:
    identity = {"namespace": namespace, "type": kind, "id": name, "version": "1", "phase": "running"}
    return MESSAGES["Listed"](resource={"metadata": identity, "spec": spec})


def _extensions(machine: Machine) -> dict[str, Json]:
    versions = {**dict.fromkeys(machine.extensions, "1.0.0"), "schematic": machine.schematic}
    return {
        str(index): {"image": f"{index}.sqsh", "metadata": {"name": name, "version": version}}
        for index, (name, version) in enumerate(versions.items())
    }


def _kube_proxy(machine: Machine) -> dict[str, list[Json]]:
    if machine.config.at("cluster.proxy.disabled"):
        return {}
    labels = {"k8s-app": "kube-proxy"}
    containers = [{"name": "kube-proxy", "image": machine.config.at("cluster.proxy.image")}]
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


_KINDS: dict[str, tuple[str, str, Callable[[Machine], dict[str, Any]]]] = {
    "ExtensionStatuses.runtime.talos.dev": (
        "runtime",
        "extension",
        _extensions,
    ),
    "MachineStatuses.runtime.talos.dev": (
        "runtime",
        "machinestatus",
        lambda machine: {"machine": {"stage": "running" if machine.has_ended_boot else "booting"}},
    ),
    "KubeletSpecs.kubernetes.talos.dev": (
        "k8s",
        "kubeletspec",
        lambda machine: {"kubelet": {"image": machine.config.at("machine.kubelet.image")}},
    ),
    "Manifests.kubernetes.talos.dev": ("controlplane", "manifest", bootstrap_manifests),
    "StaticPods.kubernetes.talos.dev": ("k8s", "staticpod", static_pods),
}
