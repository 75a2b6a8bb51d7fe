"""A real container: its image's program, run with the pod's own command, variables and files."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from tenantry.sandbox.kubernetes.containers import Container, ExitError
from tenantry.sandbox.runtime import pods, processes
from tenantry.sandbox.runtime.images import Image
from tenantry.sandbox.runtime.processes import Running, StartError
from tenantry.sandbox.runtime.shim.container import START_ERROR, Mount, Process


@dataclass
class RealContainer:
    container: Container
    pod: pods.RealPod
    image: Image
    running: Running | None = None

    @property
    def config_error(self) -> str:
        """Returns why a kubelet would not create it, or ""."""
        spec, context = self.container.spec, self.container.security_context
        if context.get("runAsNonRoot") and not context.get("runAsUser", self.image.user):
            return "container has runAsNonRoot and image will run as root"
        if not (spec.get("command") or self.image.entrypoint):
            return "the sandbox's image has no entrypoint, so the container needs a command"
        return "the sandbox does not simulate envFrom" if spec.get("envFrom") else ""

    async def run(self) -> None:
        """Runs the program to its end, which raises ExitError."""
        container = self.container
        command = [*(container.expanded(container.spec.get("command", ()))[:1] or self.image.entrypoint)]
        message = self.pod.namespaces.files / self._message_file
        message.write_text("")
        try:
            async with self.execute(_on_loopback([*command, *container.arguments])) as self.running:
                streams = map(self._log_from, (self.running.stdout, self.running.stderr))
                await asyncio.gather(*streams)
                raise ExitError(message.read_text(errors="replace"), await self.running.exit_code())
        except StartError as error:
            raise ExitError(str(error), START_ERROR, "StartError") from None
        finally:
            self.running = None

    def execute(self, command: Sequence[str]) -> AbstractAsyncContextManager[Running]:
        """Starts a process that has the container's files, variables and user."""
        container, shared = self.container, self.container.shared
        context, api = (
            container.security_context,
            shared.host.pod_network.services.named("default", "kubernetes"),
        )
        in_cluster = (
            {"KUBERNETES_SERVICE_HOST": api["spec"]["clusterIP"], "KUBERNETES_SERVICE_PORT": "443"}
            if api
            else {}
        )
        process = Process(
            command=list(command),
            environment={
                **self.image.environment,
                **in_cluster,
                "HOSTNAME": pods.hostname_of(shared),
                **container.environment,
            },
            folder=container.spec.get("workingDir", "/"),
            user=context.get("runAsUser", self.image.user),
            group=context.get("runAsGroup", 0),
            mounts=self._mounts(),
            is_root_read_only=bool(context.get("readOnlyRootFilesystem")),
        )
        return processes.started(self.pod.namespaces, process, self.pod.dial)

    async def succeeds(self, command: Sequence[str]) -> str:
        """Runs the command of a probe or a hook, and returns why it failed, or ""."""
        try:
            async with self.execute(command) as running:
                output = b"".join(await asyncio.gather(running.stdout.read(), running.stderr.read()))
                code = await running.exit_code()
        except StartError as error:
            return str(error)
        return f"exit code {code}: {output.decode(errors='replace').strip()}" if code else ""

    @property
    def _message_file(self) -> str:
        return f"{self.container.spec['name']}.termination-log"

    def _mounts(self) -> list[Mount]:
        def mount(source: Path, target: str, is_read_only: object) -> Mount:
            return Mount(source=str(source), target=target, is_read_only=bool(is_read_only))

        container, own = self.container, self.pod.namespaces.folder
        context = container.security_context
        # A new persistent volume belongs to root, unless the pod has an fsGroup.
        owns_volumes = "fsGroup" in context or not context.get("runAsUser", self.image.user)
        mounts = [mount(own / name, f"/etc/{name}", True) for name in ("hosts", "resolv.conf")]
        mounts.append(mount(own / self._message_file, container.spec["terminationMessagePath"], False))
        for each in sorted(container.spec.get("volumeMounts", ()), key=lambda each: len(each["mountPath"])):
            volume = container.shared.volumes[each["name"]]
            is_read_only = each.get("readOnly") or volume.is_read_only or (volume.folder and not owns_volumes)
            mounts.append(mount(self.pod.source_of(each), each["mountPath"], is_read_only))
        # Last, so that a volume at /tmp hides no program that this machine keeps there.
        return [*mounts, *(mount(source, target, True) for target, source in self.image.files.items())]

    async def _log_from(self, stream: asyncio.StreamReader) -> None:
        rest = b""
        while chunk := await stream.read(2**16):
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                self.container.log(line.decode(errors="replace"))
        if rest:
            self.container.log(rest.decode(errors="replace"))


def _on_loopback(command: list[str]) -> list[str]:
    """Kubernetes refuses a loopback address as an endpoint, so such an API server must publish none."""
    is_on_loopback = any(re.match(r"--advertise-address=127\.", each) for each in command)
    return [*command, "--endpoint-reconciler-type=none"] if is_on_loopback else command
