"""A container as the program in it sees it. It knows only what its pod gives it."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from yarl import URL

from tenantry.sandbox import loopback
from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.kubernetes.host import Host
from tenantry.sandbox.kubernetes.volumes import Volume
from tenantry.sandbox.network import name_lookup, policy


class ExitError(Exception):
    """Ends a container with this message and exit code."""

    def __init__(self, message: str, code: int = 1) -> None:
        super().__init__(message)
        self.code = code


@dataclass
class PodSandbox:
    """Holds what the containers of one pod share."""

    pod: Json
    host: Host
    api_server: str
    volumes: dict[str, Volume] = field(default_factory=dict)
    # The values of variables that come from a Secret, by its name and their key.
    secrets: dict[tuple[str, str], str] = field(default_factory=dict)
    # The scheme that is served on each port.
    ports: dict[int, str] = field(default_factory=dict)
    # For each port of the pod's own loopback on which something listens, the real port on 127.0.0.1.
    loopback: dict[int, int] = field(default_factory=dict)


@dataclass
class Container:
    spec: Json
    shared: PodSandbox
    log: Callable[[str], None]

    @property
    def environment(self) -> dict[str, str]:
        def value(variable: Json) -> str:
            if source := variable.get("valueFrom", {}).get("secretKeyRef"):
                return self.shared.secrets[source["name"], source["key"]]
            part, _, name = (
                variable.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath", "").partition(".")
            )
            return str(self.shared.pod[part].get(name, "") if part else variable.get("value", ""))

        return {variable["name"]: value(variable) for variable in self.spec.get("env", ())}

    @property
    def arguments(self) -> list[str]:
        known = self.environment
        return [
            re.sub(r"\$\((\w+)\)", lambda m: known.get(m[1], m[0]), each)
            for each in (*self.spec.get("command", ())[1:], *self.spec.get("args", ()))
        ]

    @property
    def is_privileged(self) -> bool:
        return bool(self.spec.get("securityContext", {}).get("privileged"))

    def read(self, path: str) -> str:
        volume, name = self._mounted(path)
        if volume is None or name not in volume.files:
            raise ExitError(f"open {path}: no such file or directory")
        identity = {
            **self.shared.pod["spec"].get("securityContext", {}),
            **self.spec.get("securityContext", {}),
        }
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
        pod = self.shared.pod
        address = loopback.require(name_lookup.resolve(pod["spec"], url.host or ""))
        policies = await self.shared.host.network_policies(pod["metadata"]["namespace"])
        allowed = policy.allows(policies, pod["metadata"].get("labels", {}), address, url.port or 0)
        if not (allowed and self.shared.host.hardware.reaches(address, url.port or 0)):
            raise ConnectionError(f"dial tcp {address}:{url.port}: i/o timeout")
        return address

    def _mounted(self, path: str) -> tuple[Volume | None, str]:
        for mount in sorted(self.spec.get("volumeMounts", ()), key=lambda each: -len(each["mountPath"])):
            if f"{path}/".startswith(f"{mount['mountPath']}/"):
                inside = f"{mount.get('subPath', '')}{path.removeprefix(mount['mountPath'])}"
                return self.shared.volumes[mount["name"]], inside.strip("/")
        return None, ""


# By the last part of an image's name. Any other image runs, and does nothing.
Programs = Mapping[str, Callable[[Container], Awaitable[None]]]
