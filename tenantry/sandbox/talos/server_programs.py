"""Picks the real Kubernetes server that stands for an image, among the releases on PATH."""

import os
import re
import subprocess
from functools import cache
from pathlib import Path


def program_for(name: str, image: str) -> Path:
    """Returns the server of the image's minor release, or else of the nearest one."""
    releases = _folders_by_minor()
    wanted = _minor_in(image.rpartition("/")[2]) or max(releases)
    return releases[min(releases, key=lambda minor: abs(minor - wanted))] / name


@cache
def _folders_by_minor() -> dict[int, Path]:
    servers = [Path(folder, "kube-apiserver") for folder in reversed(os.get_exec_path())]
    return {
        _minor_in(subprocess.check_output([server, "--version"], text=True)): server.parent
        for server in servers
        if server.exists()
    }


def _minor_in(text: str) -> int:
    """Returns the minor release that the text names, or 0."""
    found = re.search(r"\bv1\.(\d+)\.", text)
    return int(found[1]) if found else 0
