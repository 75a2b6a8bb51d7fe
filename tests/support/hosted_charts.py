"""The charts of a hosted control plane, rendered by the real Helm."""

import base64
import json
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from ipaddress import IPv4Address

import yaml

from tenantry.clients.talos import hosted_pki
from tenantry.clients.talos.config import new_secrets
from tenantry.fleet.document import LOADER
from tenantry.fleet.plan.cluster import LIFETIME, TALOS_CONTRACT
from tenantry.fleet.plan.hosted import values
from tenantry.toolchain.tools import helm_program
from tests.support import fleets
from tests.support.site import run

NAMESPACE = "hosted-acme"
ADDRESS = "192.0.2.7"


@cache
def cluster_secrets():
    """Needs the fixture `programs`."""
    return new_secrets(TALOS_CONTRACT)


def plan_of(tenant, address=ADDRESS):
    return replace(fleets.plan(tenant).cluster, api_address=IPv4Address(address))


def files_of(plan, secrets=None):
    expires = datetime.now(UTC) + LIFETIME
    return hosted_pki.issue(secrets or cluster_secrets(), values.certificate_names(plan), NAMESPACE, expires)


def rendered(chart, given):
    """Returns the chart's objects by kind, and then by name."""
    command = (helm_program(print), "template", chart, "--namespace", NAMESPACE, "--values=-")
    objects = {}
    for each in filter(None, yaml.load_all(run(*command, given=json.dumps(given)).stdout, LOADER)):
        objects.setdefault(each["kind"], {})[each["metadata"]["name"]] = each
    return objects


def control_plane(plan, files=None):
    given = {**values.control_plane_values(plan), "files": files or files_of(plan)}
    return rendered(values.CONTROL_PLANE_CHART, given)


def pods_in(objects):
    """Returns the template of each workload's pods, by the workload's name."""
    workloads = objects["Deployment"] | objects.get("StatefulSet", {})
    return {name: each["spec"]["template"] for name, each in workloads.items()}


def mounted_files(objects, pod):
    """Returns what a pod's first container finds in its Secret and ConfigMap volumes, by path."""
    volumes = {each["name"]: each for each in pod["spec"]["volumes"]}
    files = {}
    for mount in pod["spec"]["containers"][0]["volumeMounts"]:
        volume, contents = volumes.get(mount["name"], {}), {}
        if secret := volume.get("secret"):
            data = objects["Secret"][secret["secretName"]]["data"]
            contents = {
                each["path"]: base64.b64decode(data[each["key"]]).decode() for each in secret["items"]
            }
        elif config := volume.get("configMap"):
            contents = objects["ConfigMap"][config["name"]]["data"]
        files |= {f"{mount['mountPath']}/{name}": text for name, text in contents.items()}
    return files
