"""The autoscaler's flags. One that is not simulated is refused, like one that upstream lacks."""

import re
from dataclasses import dataclass
from typing import Self

from tenantry.sandbox.kubernetes.containers import Container, ExitError
from tenantry.sandbox.workloads import process

_DURATIONS = {
    "scan-interval": "10s",
    "scale-down-unneeded-time": "10m",
    "scale-down-unready-time": "20m",
    "scale-down-delay-after-add": "10m",
    "max-node-provision-time": "15m",
    "node-delete-delay-after-taint": "5s",
    "node-info-cache-expire-time": "87600h",
    "initial-node-group-backoff-duration": "5m",
}
_SWITCHES = {
    "force-ds": "false",
    "ignore-daemonsets-utilization": "false",
    "scale-down-unready-enabled": "true",
    "skip-nodes-with-system-pods": "true",
}
_TEXTS = {"cloud-provider": "gce", "cloud-config": "", "kubeconfig": "", "expander": "least-waste"}
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_PART = r"(\d+(?:\.\d+)?)(ms|s|m|h)"


@dataclass(frozen=True)
class Options:
    flags: dict[str, str]
    startup_taints: frozenset[str]
    # Of its image's version.
    minor: int

    @classmethod
    def of(cls, container: Container) -> Self:
        if container.spec.get("command", [""])[0] != "/cluster-autoscaler" and container.arguments:
            # The image has a command and no entrypoint, so arguments alone replace the program.
            problem = f'exec: "{container.arguments[0]}": executable file not found in $PATH'
            raise ExitError(problem, 128, "StartError")
        flags = process.flags(container, {**_DURATIONS, **_SWITCHES, **_TEXTS, "startup-taint": ""})
        for name in _DURATIONS:
            if not re.fullmatch(f"({_PART})+", flags[name]):
                raise ExitError(f'invalid argument "{flags[name]}" for "--{name}" flag', 2)
        for name, simulated in (("cloud-provider", "externalgrpc"), ("expander", "least-waste")):
            if flags[name] != simulated:
                raise ExitError(f"the sandbox simulates only --{name}={simulated}", 255)
        words = (each.partition("=") for each in container.arguments)
        version = re.search(r":v1\.(\d+)\.", container.spec["image"])
        taints = frozenset(value for name, _, value in words if name == "--startup-taint")
        return cls(flags, taints, int(version[1]) if version else 36)

    def seconds(self, flag: str) -> float:
        return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, self.flags[flag]))

    def is_on(self, flag: str) -> bool:
        return self.flags[flag] == "true"
