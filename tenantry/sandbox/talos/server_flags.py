"""Adds `extraArgs` to a Kubernetes server's flags as Talos does, but keeps the server in the sandbox."""

import posixpath
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from tenantry.sandbox.talos.config import MachineConfig

_ADDITIVE = {
    "apiServer": {"enable-admission-plugins", "feature-gates", "authorization-mode", "tls-cipher-suites"},
    "controllerManager": {"service-cluster-ip-range", "controllers"},
    "scheduler": set(),
}
_DELEGATED = ("authentication-kubeconfig", "authorization-kubeconfig")
_DENIED = {
    "apiServer": {
        *("etcd-servers", "etcd-cafile", "etcd-certfile", "etcd-keyfile", "encryption-provider-config"),
        *("client-ca-file", "requestheader-client-ca-file", "tls-cert-file", "tls-private-key-file"),
        *("proxy-client-cert-file", "proxy-client-key-file"),
        *("kubelet-client-certificate", "kubelet-client-key"),
        *("service-account-key-file", "service-account-signing-key-file", "authorization-config"),
    },
    "controllerManager": {
        *("cluster-signing-cert-file", "cluster-signing-key-file"),
        *("root-ca-file", "service-account-private-key-file", *_DELEGATED),
    },
    "scheduler": {"kubeconfig", "config", *_DELEGATED},
}
# These keep a real server on its own loopback address, so a config cannot change them.
_CONFINING = {
    *("bind-address", "advertise-address", "secure-port", "leader-elect"),
    *("endpoint-reconciler-type", "egress-selector-config-file"),
}


def denied(config: MachineConfig, part: str) -> list[str]:
    """Lists the flags for which Talos renders no static pod, although it accepts the config."""
    return sorted(_DENIED[part].intersection(config.at(f"cluster.{part}.extraArgs", {})))


def merged(own: Mapping[str, object], config: MachineConfig, part: str, root: Path) -> dict[str, object]:
    """Returns a server's flags. `root` stands for its container's file system, and holds every path."""
    flags = dict(own)
    for name, given in config.at(f"cluster.{part}.extraArgs", {}).items():
        value = str(given).lower() if isinstance(given, bool) else str(given)
        if name in _ADDITIVE[part] and name in own:
            flags[name] = ",".join(dict.fromkeys(f"{own[name]},{value}".split(",")))
        elif name not in _CONFINING | _DENIED[part]:
            flags[name] = _inside(root, value) if value.startswith("/") else value
    return flags


def mounted_files(config: MachineConfig, part: str, root: Path) -> dict[Path, str]:
    """Returns the content of each of `machine.files` that a server sees through its `extraVolumes`."""
    return {
        _inside(root, str(volume["mountPath"] / path.relative_to(volume["hostPath"]))): file["content"]
        for volume in config.at(f"cluster.{part}.extraVolumes", ())
        for file in config.at("machine.files", ())
        if (path := PurePosixPath(file["path"])).is_relative_to(volume["hostPath"])
    }


def _inside(root: Path, path: str) -> Path:
    return root / posixpath.normpath(f"/{path}").lstrip("/")
