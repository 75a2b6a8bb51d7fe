"""The images whose real programs run, and what a container finds in each."""

import asyncio
import os
import re
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tenantry.sandbox import background
from tenantry.sandbox.talos.server_programs import program_for
from tenantry.toolchain import cache

_KUBERNETES = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
_KONNECTIVITY = ("proxy-server", "proxy-agent")
_OWN = "tenantry-hosted"
REAL = {"etcd", _OWN, *_KUBERNETES, *_KONNECTIVITY}

_PROGRAMS = "/usr/local/bin"
# A folder of its own, since /usr/local/bin may be that of this machine's Python.
_TOOLS = "/tools"
_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache")
_NON_ROOT = 65532
# The sandbox's settings for Go, which spare the CPU, and where its own Python finds the package.
_INHERITED = ("GOMAXPROCS", "GOGC", "PYTHONPATH")
_BUILDING = "The sandbox builds etcd and konnectivity, once: 1 to 2 minutes"
# Finding them in the cache takes less than this.
_CACHED_SECONDS = 5
_BUILD = "from tenantry.toolchain.hosting import hosting_programs; print(hosting_programs(print))"


def name_of(image: str) -> str:
    return re.split("[:@]", image.rpartition("/")[2])[0]


@dataclass(frozen=True)
class Image:
    # This machine's files and folders, by their paths in a container.
    files: Mapping[str, Path]
    entrypoint: list[str] = field(default_factory=list)
    user: int = 0
    path: str = _PROGRAMS

    @property
    def environment(self) -> dict[str, str]:
        return {"PATH": self.path, "HOME": "/", **{k: os.environ[k] for k in _INHERITED if k in os.environ}}


class Images:
    def __init__(self) -> None:
        # That of the user who started the sandbox. Only the build sees it, since it may have to download.
        self.build_environment: Mapping[str, str] = {}
        self._built: Path | None = None
        self._building = asyncio.Lock()

    async def pull(self, reference: str, report: cache.Report) -> Image:
        """Returns one of the REAL images. Raises OSError if its programs cannot be built."""
        name = name_of(reference)
        if name in _KUBERNETES:
            return Image({**_in_place(*_LIBRARIES), f"{_PROGRAMS}/{name}": program_for(name, reference)})
        folder = await self._hosting_programs(report)
        if name == _OWN:
            scripts = sysconfig.get_path("scripts")
            python = _in_place(*_LIBRARIES, sys.base_prefix, sys.prefix, *sys.path, f"{scripts}/{_OWN}")
            return Image(
                {**python, f"{_TOOLS}/etcdutl": folder / "etcdutl"}, [_OWN], _NON_ROOT, f"{_TOOLS}:{scripts}"
            )
        if name in _KONNECTIVITY:
            return Image({f"/{name}": folder / name}, [f"/{name}"], _NON_ROOT)
        return Image({f"{_PROGRAMS}/{each}": folder / each for each in ("etcd", "etcdutl")})

    async def _hosting_programs(self, report: cache.Report) -> Path:
        async with self._building:
            if self._built is None:
                command = sys.executable, "-P", "-c", _BUILD
                notice = asyncio.get_running_loop().call_later(_CACHED_SECONDS, report, _BUILDING)
                try:
                    is_built, text = await background.run_command(
                        *command, environment=self.build_environment
                    )
                finally:
                    notice.cancel()
                last_line = text.strip().rpartition("\n")[2]
                if not is_built:
                    raise OSError(f"{last_line} Try `tenantry tools --sandbox`, which shows more.")
                self._built = Path(last_line)
            return self._built


def _in_place(*paths: str) -> dict[str, Path]:
    """Returns those that exist, apart from what another of them holds."""
    found = {Path(each) for each in paths if Path(each).is_absolute() and Path(each).exists()}
    return {str(each): each for each in sorted(found) if found.isdisjoint(each.parents)}
