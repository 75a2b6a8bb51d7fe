"""A machine config, as a node reads it."""

import base64
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import yaml

from tenantry.sandbox import background
from tenantry.sandbox.certificates import KeyPair

_KUBERNETES_MINORS = {"v1.12": range(30, 36), "v1.13": range(31, 37)}
# The parts of `machine` that change without a reboot. All of `cluster` does.
_LIVE = {
    *("ca", "acceptedCAs", "time", "certSANs", "install", "network", "sysfs", "sysctls", "logging"),
    *("controlPlane", "kubelet", "kernel", "registries", "pods", "seccompProfiles"),
    *("nodeAnnotations", "nodeLabels", "nodeTaints"),
}
_LIVE_FEATURES = {
    "kubernetesTalosAPIAccess",
    "kubePrism",
    "hostDNS",
    "imageCache",
    "nodeAddressSortAlgorithm",
}


@dataclass(frozen=True)
class MachineConfig:
    text: str

    @cached_property
    def documents(self) -> list[dict[str, Any]]:
        return [each for each in yaml.load_all(self.text, yaml.CSafeLoader) if each]

    def of_kind(self, kind: str | None) -> list[dict[str, Any]]:
        return [document for document in self.documents if document.get("kind") == kind]

    def at(self, path: str, default: Any = None) -> Any:
        value: Any = next(iter(self.of_kind(None)), {})
        for step in path.split("."):
            value = (value or {}).get(step)
        return default if value is None else value

    def pair(self, path: str) -> KeyPair:
        return KeyPair.from_talos(self.at(path, {}))

    def pem(self, path: str) -> str:
        return base64.b64decode(self.at(path, "")).decode()

    @property
    def is_control_plane(self) -> bool:
        return bool(self.at("machine.type") == "controlplane")

    @property
    def hostname(self) -> str | None:
        named = (document.get("hostname") for document in self.of_kind("HostnameConfig"))
        return next(filter(None, [*named, self.at("machine.network.hostname")]), None)

    @property
    def endpoint(self) -> str:
        return str(self.at("cluster.controlPlane.endpoint"))

    @property
    def kubelet_version(self) -> str:
        return str(self.at("machine.kubelet.image", "")).rpartition(":")[2]

    def mirrors_of(self, registry: str) -> list[str]:
        """Returns the URLs that are tried before the registry itself. Its own list replaces that of `*`."""
        mirrors = {
            document["name"]: [each["url"] for each in document.get("endpoints", ())]
            for document in self.of_kind("RegistryMirrorConfig")
        }
        return mirrors.get(registry, mirrors.get("*", []))

    def needs_reboot_for(self, other: "MachineConfig") -> bool:
        def fixed(config: MachineConfig) -> object:
            machine = {key: value for key, value in config.at("machine", {}).items() if key not in _LIVE}
            features = machine.pop("features", None) or {}
            return machine, {key: value for key, value in features.items() if key not in _LIVE_FEATURES}

        return fixed(self) != fixed(other)

    async def validation_error(self, talos: str, platform: str) -> str | None:
        mode = "metal" if platform == "metal" else "cloud"
        command = "talosctl", "validate", "--mode", mode, "--config", "/dev/stdin"
        accepted, reason = await background.run_command(*command, given=self.text.encode())
        if not accepted:
            return reason
        if not self.of_kind(None):
            return "the applied machine configuration doesn't contain v1alpha1 config"
        minors = _KUBERNETES_MINORS.get(talos.rpartition(".")[0], ())
        if not self.kubelet_version.startswith(tuple(f"v1.{minor}." for minor in minors)):
            return f"version of Kubernetes {self.kubelet_version} is not compatible with Talos {talos}"
        return None
