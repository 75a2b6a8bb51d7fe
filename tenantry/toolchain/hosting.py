"""The programs of a hosted control plane that no package has: a current etcd, and konnectivity."""

import re
from pathlib import Path

from tenantry.toolchain import cache, golang

# By the folder of their Go module: each package, and what upstream's image calls its program.
_PROGRAMS = {
    "etcd": {"go.etcd.io/etcd/server/v3": "etcd", "go.etcd.io/etcd/etcdutl/v3": "etcdutl"},
    "konnectivity": {
        "sigs.k8s.io/apiserver-network-proxy/cmd/server": "proxy-server",
        "sigs.k8s.io/apiserver-network-proxy/cmd/agent": "proxy-agent",
    },
}


def versions() -> dict[str, str]:
    """Returns each program's version, which is that of the Go module that holds its package."""
    found: dict[str, str] = {}
    for folder, packages in _PROGRAMS.items():
        text = (Path(__file__).with_name(folder) / "go.mod").read_text()
        pinned = dict(re.findall(r"(?m)^\t(\S+) v(\S+)", text))
        found |= {name: pinned[package.partition("/cmd/")[0]] for package, name in packages.items()}
    return found


def hosting_programs(report: cache.Report) -> Path:
    """Builds the programs if they are missing, and returns their folder."""
    modules = {Path(__file__).with_name(name): packages for name, packages in _PROGRAMS.items()}

    def build(folder: Path) -> None:
        report("Building etcd and konnectivity, once: 1 to 2 minutes")
        for module, packages in modules.items():
            golang.build(module, list(packages), {}, folder, report)
            for package, name in packages.items():
                (folder / Path(package.removesuffix("/v3")).name).rename(folder / name)

    return cache.fill(cache.entry("hosting", *map(golang.module_contents, modules)), build, report)
