"""A pod's volumes, set up with the kubelet's own rights. Their files stay in memory."""

import base64
import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tenantry.sandbox.kubernetes import provisioner
from tenantry.sandbox.kubernetes.client import CORE, STORAGE, Client, Json, KubernetesError
from tenantry.sandbox.kubernetes.host import Host


@dataclass
class Volume:
    host_path: str
    files: dict[str, str] = field(default_factory=dict)
    mode: int = 0o644
    is_read_only: bool = False
    # Of a persistent volume that really holds files.
    folder: Path | None = None


async def set_up(client: Client, host: Host, pod: Json, source: Json) -> Volume:
    """Sets up one volume of a pod. Raises KubernetesError while that is not yet possible."""
    metadata = pod["metadata"]
    volume = Volume(f"/var/lib/kubelet/pods/{metadata['uid']}/volumes/{source['name']}")
    match source:
        case {"hostPath": {"path": path}}:
            volume.host_path = path.rstrip("/")
        case {"persistentVolumeClaim": {"claimName": name} as settings}:
            claim = await client.get(
                f"{CORE}/namespaces/{metadata['namespace']}/persistentvolumeclaims/{name}"
            )
            if not (bound := claim["spec"].get("volumeName")):
                raise KubernetesError(f"PersistentVolumeClaim {name} is not bound")
            persistent = await client.get(f"{CORE}/persistentvolumes/{bound}")
            await _mount(client, host, metadata["uid"], persistent)
            volume.folder = host.runtime.volume_folder(bound) if provisioner.is_ours(persistent) else None
            volume.is_read_only = bool(settings.get("readOnly"))
        case (
            {"projected": settings}
            | {"secret": settings}
            | {"configMap": settings}
            | {"downwardAPI": settings}
        ):
            volume.mode, volume.is_read_only = settings["defaultMode"], True
            for each in settings.get("sources", [source]):
                volume.files |= await _files_of(client, pod, each)
    return volume


async def data_of(
    client: Client, namespace: str, kind: str, name: str, *, is_optional: bool
) -> dict[str, str]:
    """Returns what a `secret` or a `configMap` holds."""
    path = f"{CORE}/namespaces/{namespace}/{kind.lower()}s/{name}"
    found = await (client.find if is_optional else client.get)(path) or {}
    encoded = found.get("data" if kind == "secret" else "binaryData", {})
    decoded = {key: base64.b64decode(text).decode(errors="surrogateescape") for key, text in encoded.items()}
    return {**found.get("data", {}), **decoded}


def field_of(pod: Json, path: str) -> str:
    """Returns a field of the downward API, such as `status.podIP` or `metadata.labels['app']`."""
    value: Any = pod
    name, _, key = path.removesuffix("']").partition("['")
    for part in filter(None, [*name.split("."), key]):
        value = value.get(part, {})
    if isinstance(value, dict):
        return "\n".join(f"{each}={json.dumps(value[each])}" for each in sorted(value))
    return str(value)


def release(host: Host, pod_uid: str) -> None:
    for name, users in list(host.volumes_in_use.items()):
        users.discard(pod_uid)
        if not users:
            del host.volumes_in_use[name]


async def _files_of(client: Client, pod: Json, source: Json) -> dict[str, str]:
    metadata = pod["metadata"]
    match source:
        case {"serviceAccountToken": token}:
            bound = {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]}
            audiences = [token["audience"]] if token.get("audience") else []
            spec = {
                "boundObjectRef": bound,
                "audiences": audiences,
                "expirationSeconds": token["expirationSeconds"],
            }
            account = (
                f"namespaces/{metadata['namespace']}/serviceaccounts/{pod['spec']['serviceAccountName']}"
            )
            issued = await client.request("POST", f"{CORE}/{account}/token", {"spec": spec})
            return {token["path"]: issued["status"]["token"]}
        case {"downwardAPI": {"items": items}}:
            return {
                each["path"]: field_of(pod, each["fieldRef"]["fieldPath"])
                for each in items
                if "fieldRef" in each
            }
        case {"configMap": {"name": "kube-root-ca.crt"} as settings}:
            # Nearly every pod has it, so it is not waited for.
            return _picked(settings, {"ca.crt": client.login.authority})
        case {"secret": settings} | {"configMap": settings}:
            kind, name = (
                "secret" if "secret" in source else "configMap",
                settings.get("secretName") or settings["name"],
            )
            data = await data_of(
                client, metadata["namespace"], kind, name, is_optional=bool(settings.get("optional"))
            )
            return _picked(settings, data)
    return {}


def _picked(source: Json, data: dict[str, str]) -> dict[str, str]:
    keys = {item["path"]: item["key"] for item in source.get("items", ())} or {key: key for key in data}
    if (missing := sorted(set(keys.values()) - data.keys())) and not source.get("optional"):
        raise KubernetesError(f"references non-existent key: {missing[0]}")
    return {path: data[key] for path, key in keys.items() if key in data}


async def _mount(client: Client, host: Host, pod_uid: str, persistent: Json) -> None:
    name, csi = persistent["metadata"]["name"], persistent["spec"].get("csi")
    if csi is None:
        return
    driver, handle = csi["driver"], csi["volumeHandle"]
    host.volumes_in_use.setdefault(f"kubernetes.io/csi/{driver}^{handle}", set()).add(pod_uid)
    digest = hashlib.sha256(f"{handle}{driver}{host.name}".encode()).hexdigest()
    status = (await client.get(f"{STORAGE}/volumeattachments/csi-{digest}"))["status"]
    if not status["attached"]:
        raise KubernetesError(
            f"volume {name} is not attached: {status.get('attachError', {}).get('message', '')}"
        )
    # A node plugin is told both what the volume was made with, and what its attachment answered.
    volume = {"volumeHandle": handle} | csi.get("volumeAttributes", {}) | status.get("attachmentMetadata", {})
    if driver not in host.drivers or not host.drivers[driver].finds(volume):
        raise KubernetesError(f"no registered plugin of {driver} finds the device of volume {name}")
