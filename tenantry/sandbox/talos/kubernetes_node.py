"""A machine as a Kubernetes Node: its kubelet, and the labels, annotations and taints that Talos writes."""

import asyncio
import json
from functools import partial
from typing import Any, NoReturn

from yarl import URL

from tenantry.sandbox import background
from tenantry.sandbox.kubernetes.client import CORE, Client, Json, KubernetesError, Login, retry_until_done
from tenantry.sandbox.kubernetes.containers import Container, ExitError
from tenantry.sandbox.kubernetes.host import Host
from tenantry.sandbox.kubernetes.kubelet import Kubelet, Settings
from tenantry.sandbox.talos import peers, servers
from tenantry.sandbox.talos.machine import Machine
from tenantry.sandbox.talos.trust import accepted
from tenantry.sandbox.workloads.programs import PROGRAMS

_ROLE = "node-role.kubernetes.io/control-plane"


async def run(machine: Machine) -> NoReturn:
    await background.until(lambda: machine.node_ip)

    async def network_policies(namespace: str) -> list[Json]:
        if not peers.control_plane_of(machine):
            # The control plane is hosted, and the sandbox has no login that may read them.
            return []
        for login in list(machine.network.api_servers[machine.cluster].values()):
            async with Client(login) as client:
                try:
                    found = await client.get(
                        f"/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies"
                    )
                except KubernetesError:
                    continue
                return list(found["items"])
        raise ConnectionError("the pod network is not ready")

    host = Host(
        machine.hostname,
        machine.hardware,
        machine.boot_id,
        machine.logs,
        network_policies,
        node_ip=machine.node_ip or "",
        has_pod_network=partial(peers.has_pod_network, machine),
        has_talos_control_plane=lambda: bool(peers.control_plane_of(machine)),
        runtime=machine.network.runtime,
        pod_network=machine.network.runtime.pod_networks[machine.cluster],
    )
    host.has_flannel = machine.config.at("cluster.network.cni.name", "flannel") == "flannel"
    machine.host = host
    mirrors = {
        name: partial(_follow, machine, name) for name in ("kube-controller-manager", "kube-scheduler")
    }
    kubelet = Kubelet(host, {**PROGRAMS, **mirrors})
    machine.network.kubelets[machine.address] = host
    try:
        endpoint = str(URL(machine.config.endpoint).host)
        await background.until(lambda: machine.hardware.reaches(endpoint, servers.API_PORT))
        await background.until(lambda: not machine.network.cannot_register(machine.address))
        async with background.running(
            machine.restart_on_change(
                lambda: (_settings(machine), machine.kubelet_restarts),
                lambda: kubelet.run(_settings(machine)),
            ),
            machine.restart_on_change(
                lambda: (_metadata(machine), machine.kubelet_restarts),
                lambda: _keep_metadata(machine, kubelet, host),
            ),
        ):
            await background.forever()
    finally:
        machine.network.kubelets.pop(machine.address, None)


async def _follow(machine: Machine, server: str, _: Container) -> NoReturn:
    """Stands in a static pod's container for the real server, and ends when that does not start."""
    await background.until(lambda: machine.refused_flags.get(server), pause=1)
    raise ExitError(machine.refused_flags[server])


def _settings(machine: Machine) -> Settings:
    config = machine.config
    external = {"cloud-provider": "external"} if config.at("cluster.externalCloudProvider.enabled") else {}
    taints = config.at("machine.kubelet.extraConfig.registerWithTaints", [])
    return Settings(
        bootstrap=Login(config.endpoint, accepted(config, "cluster"), token=config.at("cluster.token")),
        version=config.kubelet_version,
        os_image=f"Talos ({machine.talos})",
        flags={**external, **config.at("machine.kubelet.extraArgs", {})},
        taints=[
            *taints,
            *([{"key": _ROLE, "effect": "NoSchedule"}] if _has_control_plane_taint(machine) else []),
        ],
        has_network_plugin=config.at("cluster.network.cni.name") != "none",
    )


def _has_control_plane_taint(machine: Machine) -> bool:
    return machine.config.is_control_plane and not machine.config.at("cluster.allowSchedulingOnControlPlanes")


def _metadata(machine: Machine) -> dict[str, dict[str, str]]:
    config = machine.config
    return {
        "labels": {**config.at("machine.nodeLabels", {}), **({_ROLE: ""} if config.is_control_plane else {})},
        "annotations": config.at("machine.nodeAnnotations", {}),
        "taints": {
            **config.at("machine.nodeTaints", {}),
            **({_ROLE: "NoSchedule"} if _has_control_plane_taint(machine) else {}),
        },
    }


async def _keep_metadata(machine: Machine, kubelet: Kubelet, host: Host) -> None:
    """Writes the config's labels, annotations and taints to the Node.

    A worker writes with its kubelet's rights, and one item that is refused blocks the rest.
    """
    path, log = f"{CORE}/nodes/{machine.hostname}", host.logger("node-apply")

    async def apply() -> Json:
        return await client.request("PUT", path, _with_metadata(await client.get(path), _metadata(machine)))

    while (login := kubelet.login) is None:
        await asyncio.sleep(0.2)
    async with Client(servers.admin_login(machine) if machine.config.is_control_plane else login) as client:
        await retry_until_done(apply, log)


def _with_metadata(node: Json, wanted: dict[str, dict[str, str]]) -> Json:
    annotations = node["metadata"].setdefault("annotations", {})
    live: dict[str, dict[str, Any]] = {
        "labels": node["metadata"]["labels"],
        "annotations": annotations,
        "taints": {(taint["key"]): taint for taint in node["spec"].get("taints", ())},
    }
    for kind, items in wanted.items():
        for key in json.loads(annotations.get(f"talos.dev/owned-{kind}", "[]")):
            if key not in items:
                live[kind].pop(key, None)
        live[kind] |= {key: _taint(key, text) if kind == "taints" else text for key, text in items.items()}
        annotations[f"talos.dev/owned-{kind}"] = json.dumps(sorted(items))
    node["spec"]["taints"] = list(live["taints"].values())
    return node


def _taint(key: str, text: str) -> Json:
    value, _, effect = text.rpartition(":")
    return {"key": key, "value": value, "effect": effect}
