"""Fleets with profiles and included files, written as text so that tests can speak of lines."""

from textwrap import dedent

from tenantry.fleet.loading.fleet import load_fleet
from tests.support import fleets

HEAD = "id: 1\nsite: dc1\n"
CHART = "repository: cilium, chart: web, version: 1.0.0"


def write(folder, acme="", files=None, site=None, **top):
    """Writes a fleet, and more files by their paths. `acme` starts on line 3 of that tenant's file."""
    fleets.write(folder, {"acme": (HEAD + dedent(acme)).encode()}, site, **top)
    add(folder, files or {})
    return folder


def add(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content if isinstance(content, bytes) else dedent(content).encode())


def acme(folder, *arguments, **keywords):
    return load_fleet(write(folder, *arguments, **keywords)).tenant("acme")


def shown(folder, findings):
    return [str(each).replace(f"{folder}/", "") for each in findings]


def faults(folder):
    return shown(folder, load_fleet(folder).findings_for("acme"))
