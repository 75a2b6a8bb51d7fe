"""A kubelet: it joins with a bootstrap token, registers its Node, keeps it alive and runs its pods."""

import asyncio
import base64
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from tenantry.sandbox import background
from tenantry.sandbox.certificates import KeyPair, signing_request
from tenantry.sandbox.kubernetes import csi_registration
from tenantry.sandbox.kubernetes.api import server
from tenantry.sandbox.kubernetes.client import (
    CORE,
    Client,
    Json,
    KubernetesError,
    Login,
    now,
    reconcile,
    retry_until_done,
)
from tenantry.sandbox.kubernetes.containers import Programs
from tenantry.sandbox.kubernetes.host import Host
from tenantry.sandbox.kubernetes.pods import Pod

_SIGNING_REQUESTS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
_HEARTBEAT_SECONDS = 10


@dataclass(frozen=True)
class Settings:
    bootstrap: Login
    version: str
    os_image: str
    flags: Mapping[str, str]
    taints: list[Json]
    has_network_plugin: bool


class Kubelet:
    def __init__(self, host: Host, programs: Programs) -> None:
        self.login: Login | None = None
        self._host = host
        self._programs = programs
        self._node = f"{CORE}/nodes/{host.name}"
        self._log = host.logger("kubelet")
        self._has_cni_config = False

    async def run(self, settings: Settings) -> NoReturn:
        self.login = await self._join(settings.bootstrap)
        pods: dict[str, Pod] = {}

        async def sync(bound: list[Json]) -> None:
            wanted = {pod["metadata"]["uid"]: pod for pod in bound}
            for uid in pods.keys() - wanted.keys():
                await pods.pop(uid).stop()
            for uid, pod in wanted.items():
                if uid not in pods:
                    pods[uid] = Pod(pod, client, self._host, self._programs)
                await pods[uid].sync(pod)
            self._has_cni_config |= any(map(_writes_cni_config, bound))

        async with Client(self.login) as client:
            await retry_until_done(lambda: self._register(client, settings), self._log)
            upkeep = self._heartbeats(client, settings), csi_registration.run(client, self._host, self._log)
            try:
                async with background.running(*upkeep, server.listen(self._host, client)):
                    await reconcile(
                        client, f"{CORE}/pods?fieldSelector=spec.nodeName={self._host.name}", sync, self._log
                    )
            finally:
                for pod in pods.values():
                    await pod.stop()

    async def _join(self, bootstrap: Login) -> Login:
        request, key = signing_request(f"system:node:{self._host.name}", "system:nodes")
        spec = {
            "request": base64.b64encode(request).decode(),
            "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
            "usages": ["digital signature", "client auth"],
        }
        name = f"node-csr-{secrets.token_hex(8)}"

        async def issued() -> Any:
            asked = await client.create(_SIGNING_REQUESTS, {"metadata": {"name": name}, "spec": spec})
            return (asked or await client.get(f"{_SIGNING_REQUESTS}/{name}"))["status"].get("certificate")

        async with Client(bootstrap) as client:
            certificate = base64.b64decode(await retry_until_done(issued, self._log)).decode()
        return replace(bootstrap, pair=KeyPair(certificate, key), token=None)

    async def _register(self, client: Client, settings: Settings) -> bool:
        """Creates the Node. A kubelet does so only at its start, so a Node that is deleted stays away."""
        name, taints = self._host.name, list(settings.taints)
        labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
        annotations = {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
        if settings.flags.get("cloud-provider") == "external":
            key = "node.cloudprovider.kubernetes.io/uninitialized"
            taints.append({"key": key, "value": "true", "effect": "NoSchedule"})
            annotations["alpha.kubernetes.io/provided-node-ip"] = self._host.node_ip
        node = {
            "metadata": {"name": name, "labels": labels, "annotations": annotations},
            "spec": {"taints": taints, "providerID": settings.flags.get("provider-id", "")},
            # Every Node starts out not Ready, until its network plugin runs.
            "status": self._status(settings, ready=False),
        }
        if await client.create(f"{CORE}/nodes", node) is None:
            await client.patch(self._node, {"metadata": {"annotations": annotations}})
        return True

    async def _heartbeats(self, client: Client, settings: Settings) -> NoReturn:
        name, in_use = self._host.name, self._host.volumes_in_use
        while True:
            reported, is_networked = sorted(in_use), self._is_networked(settings)
            try:
                lease = {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": now("microseconds")}
                if await client.create(_LEASES, {"metadata": {"name": name}, "spec": lease}) is None:
                    await client.patch(f"{_LEASES}/{name}", {"spec": lease})
                status = {
                    **self._status(settings, ready=is_networked),
                    "volumesInUse": reported,
                }
                live = (await client.get(self._node))["status"]
                if settings.flags.get("cloud-provider") == "external" and live.get("addresses"):
                    # They are the cloud controller's to keep, even once the machine has another.
                    del status["addresses"]
                if _differs(live, status):
                    await client.patch(f"{self._node}/status", {"status": status})
                pause = _HEARTBEAT_SECONDS
            except KubernetesError as error:
                self._log(str(error))
                pause = 1
            for _ in range(pause * 2):
                await asyncio.sleep(0.5)
                if sorted(in_use) != reported or self._is_networked(settings) != is_networked:
                    break

    def _is_networked(self, settings: Settings) -> bool:
        is_installed = settings.has_network_plugin and self._host.has_talos_control_plane()
        return (is_installed or self._has_cni_config) and self._host.has_pod_network()

    def _status(self, settings: Settings, *, ready: bool) -> Json:
        hardware = self._host.hardware
        capacity = {"cpu": str(hardware.cpus), "memory": f"{hardware.memory // 1024}Ki", "pods": "110"}
        condition = {
            "type": "Ready",
            "status": str(ready),
            "reason": "KubeletReady" if ready else "KubeletNotReady",
            "message": "kubelet is posting ready status" if ready else "cni plugin not initialized",
            "lastHeartbeatTime": now(),
            "lastTransitionTime": now(),
        }
        addresses = {"InternalIP": self._host.node_ip, "Hostname": self._host.name}
        return {
            "capacity": capacity,
            "allocatable": capacity,
            "conditions": [condition],
            "addresses": [{"type": kind, "address": address} for kind, address in addresses.items()],
            "nodeInfo": {
                "systemUUID": hardware.uuid,
                "bootID": self._host.boot_id,
                "kubeletVersion": settings.version,
                "osImage": settings.os_image,
                "operatingSystem": "linux",
                "architecture": "amd64",
            },
        }


def _writes_cni_config(pod: Json) -> bool:
    """A network plugin's own pod cannot use the network that it is yet to make."""
    paths = [each.get("hostPath", {}).get("path") for each in pod["spec"].get("volumes", ())]
    return (
        bool(pod["spec"].get("hostNetwork"))
        and "/etc/cni/net.d" in paths
        and pod["status"].get("phase") == "Running"
    )


def _differs(live: Json, wanted: Json) -> bool:
    def essence(status: Json) -> object:
        ready = [each["status"] for each in status.get("conditions", ()) if each["type"] == "Ready"]
        facts = [status["nodeInfo"][name] for name in wanted["nodeInfo"]]
        return ready, facts, status["capacity"]["cpu"], status.get("volumesInUse", [])

    return essence(live) != essence(wanted)
