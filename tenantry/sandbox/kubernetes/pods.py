"""One pod on a kubelet: its volumes and its network, then its init containers, then the others."""

import asyncio
from contextlib import AsyncExitStack, suppress
from ipaddress import ip_network
from typing import NoReturn

from tenantry.sandbox import background
from tenantry.sandbox.kubernetes import volumes
from tenantry.sandbox.kubernetes.client import CORE, Client, Json, KubernetesError, retry_until_done
from tenantry.sandbox.kubernetes.containers import PodSandbox, Programs
from tenantry.sandbox.kubernetes.host import Host
from tenantry.sandbox.kubernetes.pod_status import PodStatus
from tenantry.sandbox.kubernetes.supervision import Supervisor
from tenantry.sandbox.runtime import images
from tenantry.sandbox.runtime import pods as real_pods
from tenantry.sandbox.runtime.containers import RealContainer

_REFRESH_SECONDS = 60
_RETRY_SECONDS = 10
_ENDED = ("Succeeded", "Failed")


class Pod:
    def __init__(self, pod: Json, client: Client, host: Host, programs: Programs) -> None:
        metadata, spec = pod["metadata"], pod["spec"]
        self.shared = PodSandbox(pod, host, client.login.server)
        self._client = client
        self._key = f"{metadata['namespace']}/{metadata['name']}"
        self._path = f"{CORE}/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
        log_name = f"pods_{metadata['namespace']}_{metadata['name']}"
        self._log = host.logger(log_name)
        self._changed = asyncio.Event()
        self._init, self._main = (
            [
                Supervisor(each, self.shared, host.logger(f"{log_name}_{each['name']}"), self._changed)
                for each in specs
            ]
            for specs in (spec.get("initContainers", ()), spec["containers"])
        )
        self.containers = {each.spec["name"]: each for each in (*self._init, *self._main)}
        self._sidecars = [each for each in self._init if each.spec.get("restartPolicy") == "Always"]
        for each in self.containers.values():
            each.simulated = programs.get(images.name_of(each.spec["image"]))
        self._status = PodStatus(
            [each.status for each in self._init],
            [each.status for each in self._main],
            {each.spec["name"] for each in self._sidecars},
        )
        self._has_ended = pod["status"].get("phase") in _ENDED
        self._termination: asyncio.Task[None] | None = None
        self._life = background.start(self._run())
        self._reports = background.start(self._report())
        host.pods[self._key] = self

    async def sync(self, pod: Json) -> None:
        self.shared.pod["metadata"] = pod["metadata"]
        if "deletionTimestamp" in pod["metadata"]:
            self._termination = self._termination or background.start(self._terminate())
        elif any(
            each["type"] == "Ready" and each["status"] != str(self._status.is_ready)
            for each in pod["status"].get("conditions", ())
        ):
            self._changed.set()

    async def stop(self) -> None:
        """Kills the containers at once."""
        await background.stop(self._life, self._reports, *filter(None, [self._termination]))
        if self.shared.host.pods.get(self._key) is self:
            del self.shared.host.pods[self._key]

    async def _terminate(self) -> None:
        async def delete() -> bool:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
            try:
                await self._client.request("DELETE", self._path, options)
            except KubernetesError as error:
                if error.status not in (404, 409):
                    raise
            return True

        metadata = self.shared.pod["metadata"]
        if any(each.real and each.real.running for each in self.containers.values()):
            for each in self.containers.values():
                if each not in self._sidecars or not self._status.is_initialized:
                    each.terminate(metadata.get("deletionGracePeriodSeconds", 0))
            await asyncio.wait([self._life])
        await background.stop(self._life, self._reports)
        await retry_until_done(delete, self._log)

    async def _run(self) -> None:
        if self._has_ended:
            return
        async with AsyncExitStack() as held:
            held.callback(volumes.release, self.shared.host, self.shared.pod["metadata"]["uid"])
            await retry_until_done(self._set_up_volumes, self._log)
            await retry_until_done(self._set_up_network, self._log)
            if self.shared.interface.ip and not self.shared.pod["spec"].get("hostNetwork"):
                held.enter_context(self.shared.host.pod_network.attached(self.shared.interface))
            await retry_until_done(self._read_variables, self._log)
            await self._set_up_real_containers(held)
            has_failed = await self._run_containers()
        if self._termination is None:
            self._status.outcome = "Failed" if has_failed else "Succeeded"
            self._changed.set()

    async def _run_containers(self) -> bool:
        """Returns when none is left to restart, with whether one has failed."""
        policy = self.shared.pod["spec"]["restartPolicy"]
        sidecars: list[asyncio.Task[int]] = []
        tasks: list[asyncio.Task[int]] = []
        try:
            for each in self._main if self._init else ():
                each.wait("PodInitializing")
            for each in self._init:
                if each in self._sidecars:
                    sidecars.append(background.start(each.run("Always")))
                    await each.has_started()
                elif await each.run("Never" if policy == "Never" else "OnFailure", is_init=True):
                    return True
            self._status.is_initialized = True
            tasks += [background.start(each.run(policy)) for each in self._main]
            codes = await asyncio.gather(*tasks)
            for each in self._sidecars:
                each.terminate(self.shared.pod["spec"]["terminationGracePeriodSeconds"])
            await asyncio.gather(*sidecars)
            return any(codes)
        finally:
            await background.stop(*tasks, *sidecars)

    async def _set_up_volumes(self) -> bool:
        shared = self.shared
        for source in shared.pod["spec"].get("volumes", ()):
            if source["name"] not in shared.volumes:
                shared.volumes[source["name"]] = await volumes.set_up(
                    self._client, shared.host, shared.pod, source
                )
        return True

    async def _read_variables(self) -> bool:
        """Reads what the containers' variables take from Secrets and ConfigMaps."""
        namespace = self.shared.pod["metadata"]["namespace"]
        for variable in (
            each for container in self.containers.values() for each in container.spec.get("env", ())
        ):
            for kind in ("secret", "configMap"):
                if source := variable.get("valueFrom", {}).get(f"{kind}KeyRef"):
                    data = await volumes.data_of(
                        self._client, namespace, kind, source["name"], is_optional=True
                    )
                    if source["key"] not in data and not source.get("optional"):
                        raise KubernetesError(f"couldn't find key {source['key']} in {kind} {source['name']}")
                    self.shared.referenced[f"{kind}KeyRef", source["name"], source["key"]] = data.get(
                        source["key"], ""
                    )
        return True

    async def _set_up_network(self) -> bool:
        host, pod, interface = self.shared.host, self.shared.pod, self.shared.interface
        if pod["spec"].get("hostNetwork"):
            interface.ip = host.node_ip
        elif subnet := (await self._client.get(f"{CORE}/nodes/{host.name}"))["spec"].get("podCIDR"):
            if host.has_flannel:
                host.bridge = host.bridge or subnet
                if host.bridge != subnet:
                    raise KubernetesError(f'"cni0" already has an IP address different from {subnet}')
            interface.ip = host.next_pod_ip(ip_network(subnet))
        elif host.has_flannel:
            raise KubernetesError("failed to load flannel 'subnet.env' file")
        pod["status"].update(podIP=interface.ip, hostIP=host.node_ip)
        self._changed.set()
        return True

    async def _set_up_real_containers(self, held: AsyncExitStack) -> None:
        annotations = self.shared.pod["metadata"].get("annotations", {})
        real = [
            each for each in self.containers.values() if images.name_of(each.spec["image"]) in images.REAL
        ]
        # A Talos node runs the servers of its static pods itself.
        if not real or "kubernetes.io/config.mirror" in annotations:
            return
        pulled = [await self._pull(each) for each in real]
        while True:
            try:
                pod = await held.enter_async_context(real_pods.made(self.shared))
                break
            except OSError as error:
                await self._pause_after(error, "CreatePodSandboxError", real)
        await held.enter_async_context(background.running(self._refresh_volumes(pod)))
        for each, image in zip(real, pulled, strict=True):
            each.real, each.simulated = RealContainer(each.container, pod, image), None

    async def _pull(self, container: Supervisor) -> images.Image:
        def report(message: str) -> None:
            background.log.warning(message)
            container.wait("ContainerCreating", message)

        while True:
            try:
                return await self.shared.host.runtime.images.pull(container.spec["image"], report)
            except OSError as error:
                await self._pause_after(error, "ErrImagePull", [container])

    async def _pause_after(self, error: OSError, reason: str, containers: list[Supervisor]) -> None:
        self._log(str(error))
        for each in containers:
            each.wait(reason, str(error))
        await asyncio.sleep(_RETRY_SECONDS)

    async def _refresh_volumes(self, pod: real_pods.RealPod) -> NoReturn:
        shared = self.shared
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            for source in shared.pod["spec"].get("volumes", ()):
                if shared.volumes[source["name"]].files:
                    with suppress(KubernetesError):
                        volume = await volumes.set_up(self._client, shared.host, shared.pod, source)
                        shared.volumes[source["name"]] = volume
            pod.write_volumes()

    async def _report(self) -> None:
        metadata = {"uid": self.shared.pod["metadata"]["uid"]}
        while not self._has_ended:
            await self._changed.wait()
            await asyncio.sleep(0.1)
            self._changed.clear()
            status = self._status.as_json(self.shared.host.node_ip, self.shared.interface.ip)
            try:
                body = {"metadata": metadata, "status": status}
                await self._client.patch(f"{self._path}/status", body, "strategic-merge")
            except KubernetesError as error:
                self._log(str(error))
                self._changed.set()
                await asyncio.sleep(1)
