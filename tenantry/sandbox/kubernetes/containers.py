"""A container as the program in it sees it. It knows only what its pod gives it."""

import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from yarl import URL

from tenantry.sandbox import loopback
from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.kubernetes.host import Host
from tenantry.sandbox.kubernetes.volumes import Volume, field_of
from tenantry.sandbox.network import name_lookup
from tenantry.sandbox.network.interfaces import PodInterface


class ExitError(Exception):
    """Ends a container with this message and exit code."""

    def __init__(self, message: str, code: int = 1, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason
        self.code = code


@dataclass
class PodSandbox:
    """Holds what the containers of one pod share."""

    pod: Json
    host: Host
    api_server: str
    volumes: dict[str, Volume] = field(default_factory=dict)
    # The values of variables that come from elsewhere, by the kind of reference, its name and its key.
    referenced: dict[tuple[str, str, str], str] = field(default_factory=dict)
    # The scheme that is served on each port.
    ports: dict[int, str] = field(default_factory=dict)
    # For each port of the pod's own loopback on which something listens, the real port on 127.0.0.1.
    loopback: dict[int, int] = field(default_factory=dict)
    interface: PodInterface = field(init=False)

    def __post_init__(self) -> None:
        self.interface = PodInterface(self.pod)


@dataclass
class Container:
    spec: Json
    shared: PodSandbox
    log: Callable[[str], None]

    @property
    def environment(self) -> dict[str, str]:
        known: dict[str, str] = {}
        for variable in self.spec.get("env", ()):
            match list(variable.get("valueFrom", {}).items()):
                case [("fieldRef", source)]:
                    value = field_of(self.shared.pod, source["fieldPath"])
                case [("secretKeyRef" | "configMapKeyRef" as kind, source)]:
                    value = self.shared.referenced[kind, source["name"], source["key"]]
                case [(kind, _)]:
                    raise ExitError(f"the sandbox does not simulate {kind}", 128, "StartError")
                case _:
                    value = _expand(variable.get("value", ""), known)
            known[variable["name"]] = value
        return known

    @property
    def arguments(self) -> list[str]:
        return self.expanded([*self.spec.get("command", ())[1:], *self.spec.get("args", ())])

    def expanded(self, words: Iterable[str]) -> list[str]:
        known = self.environment
        return [_expand(each, known) for each in words]

    @property
    def security_context(self) -> Json:
        return {**self.shared.pod["spec"].get("securityContext", {}), **self.spec.get("securityContext", {})}

    @property
    def is_privileged(self) -> bool:
        return bool(self.spec.get("securityContext", {}).get("privileged"))

    def read(self, path: str) -> str:
        volume, name = self._mounted(path)
        if volume is None or name not in volume.files:
            raise ExitError(f"open {path}: no such file or directory")
        identity = self.security_context
        if identity.get("runAsUser") and not (volume.mode & 0o004 or "fsGroup" in identity):
            raise ExitError(f"open {path}: permission denied")
        return volume.files[name]

    def on_host(self, path: str) -> str | None:
        volume, name = self._mounted(path)
        return f"{volume.host_path}/{name}".rstrip("/") if volume else None

    def connect(self, address: str) -> Any:
        """Returns the service that listens on that Unix socket, or None."""
        return self.shared.host.sockets.get(self.on_host(address.removeprefix("unix://")) or "")

    @contextmanager
    def listening(self, address: str, service: object) -> Iterator[None]:
        path = self.on_host(address.removeprefix("unix://"))
        if path is None:
            raise ExitError(f"listen {address}: bind: no such file or directory")
        self.shared.host.sockets[path] = service
        try:
            yield
        finally:
            self.shared.host.sockets.pop(path, None)

    @contextmanager
    def serving(self, port: int, scheme: str) -> Iterator[None]:
        self.shared.ports[port] = scheme
        try:
            yield
        finally:
            self.shared.ports.pop(port, None)

    async def route_to(self, url: URL) -> str:
        """Returns the address to dial, or raises if the name does not resolve or the way is blocked."""
        pod, host = self.shared.pod, self.shared.host
        address = loopback.require(name_lookup.resolve(pod["spec"], url.host or ""))
        # A program dials once and no more, so it must not miss a policy that came just before its pod.
        namespace, network = pod["metadata"]["namespace"], host.pod_network
        others = [each for each in network.policies if each["metadata"]["namespace"] != namespace]
        network = replace(network, policies=[*others, *await host.network_policies(namespace)])
        own = network.peer_of(pod, self.shared.interface.ip or host.node_ip)
        if not (
            network.reaches(own, address, url.port or 0) and host.hardware.reaches(address, url.port or 0)
        ):
            raise ConnectionError(f"dial tcp {address}:{url.port}: i/o timeout")
        return address

    def _mounted(self, path: str) -> tuple[Volume | None, str]:
        for mount in sorted(self.spec.get("volumeMounts", ()), key=lambda each: -len(each["mountPath"])):
            if f"{path}/".startswith(f"{mount['mountPath']}/"):
                inside = f"{mount.get('subPath', '')}{path.removeprefix(mount['mountPath'])}"
                return self.shared.volumes[mount["name"]], inside.strip("/")
        return None, ""


def _expand(text: str, variables: Mapping[str, str]) -> str:
    return re.sub(r"\$\$|\$\(([^)]+)\)", lambda m: variables.get(m[1], m[0]) if m[1] else "$", text)


# By the last part of an image's name. Any other image runs, and does nothing.
Programs = Mapping[str, Callable[[Container], Awaitable[None]]]
