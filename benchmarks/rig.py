"""Helpers with which the scenarios drive a sandbox and a controller."""

import json
import shutil
from typing import Any

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support.controller import Replica
from tests.support.site import REPOSITORY, Site, run

# One control-plane node and two workers, with the CCM and the CSI driver.
POOLS = {"general": {"count": 2}}
PLAIN_UP = "up", "--skip-preview", "--yes"


def plain_project(site: Site, *tenants: str) -> None:
    """Makes a project for plain Pulumi, with the settings that it would have left there for these stacks.

    Without a stack's salt there, Pulumi would derive two keys, and the baseline would be too slow.
    """
    project = site.root / "project"
    shutil.copytree(REPOSITORY / "automation/engine/project", project, dirs_exist_ok=True)
    (site.root / "tmp").mkdir(exist_ok=True)
    for tenant in tenants:
        salt = json.loads(site.exported_state(tenant))["deployment"]["secrets_providers"]["state"]["salt"]
        (project / f"Pulumi.{tenant}.yaml").write_text(json.dumps({"encryptionsalt": salt}))


def plain_command(site: Site, tenant: str, *arguments: str) -> tuple[list[str], dict[str, str]]:
    """Returns the words and the environment with which Pulumi runs in that project."""
    options = f"--cwd={site.root / 'project'}", f"--stack={tenant}", "--non-interactive"
    # The Kubernetes plugin leaves its kubeconfigs in TMPDIR.
    return ["pulumi", *arguments, *options], site.env | {"TMPDIR": str(site.root / "tmp")}


def plain_pulumi(site: Site, tenant: str, *arguments: str) -> str:
    words, env = plain_command(site, tenant, *arguments)
    return str(run(*words, env=env).stdout)


def set_runner(site: Site, **settings: Any) -> None:
    with site.editing() as fleet:
        fleet["runner"] = settings


def relabel(site: Site, tenant: str) -> None:
    """Changes a label of the tenant's nodes, which is the smallest edit that changes a resource."""
    with site.editing(f"tenants/{tenant}.yaml") as fields:
        labels = fields.setdefault("controlPlane", {}).setdefault("labels", {})
        labels["example.com/edit"] = str(int(labels.get("example.com/edit", 0)) + 1)


def metrics(replica: Replica) -> dict[str, float]:
    """Returns the controller's metrics, each summed over its labels."""
    sums: dict[str, float] = {}
    for family in text_string_to_metric_families(replica.ask("/metrics").text):
        for sample in family.samples:
            name = sample.name.removeprefix("tenantry_")
            sums[name] = sums.get(name, 0) + sample.value
    return sums


def cpu_seconds(process: psutil.Process) -> float:
    """Returns the CPU time of a process, including that of its children that have ended."""
    return sum(process.cpu_times()[:4])


def require_all_ready(replica: Replica, count: int) -> None:
    """Checks that every tenant is Ready, since a controller that has given up would seem idle too."""
    states = [each["state"] for each in replica.ask("/api/v1/fleet").json()["tenants"]]
    assert states == ["Ready"] * count, {state: states.count(state) for state in states}
