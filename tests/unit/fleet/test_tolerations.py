"""The built-in charts' pods can run on tainted pools. The real Helm renders the sandbox's stand-ins."""

import json

import yaml

from tenantry.fleet.plan.installations import ordered_installations
from tests.support import fleets
from tests.support.site import REPOSITORY, run

KEYS, OWN = {"example.com/gpu", "example.com/db"}, "example.com/own"
POOLS = {
    "gpu": {"taints": ["example.com/gpu=true:NoSchedule"]},
    "db": {"taints": ["example.com/db:NoExecute", "example.com/gpu=no:NoSchedule"]},
}


def tolerated(folder, **fields):
    """Returns the keys of the taints that each workload tolerates. None stands for all."""
    tenant, found = fleets.tenant(folder, cni="cilium", loadBalancer=True, **fields), {}
    for each in ordered_installations(fleets.plan(tenant).cluster)[:2]:
        chart = REPOSITORY / "tenantry/sandbox/charts" / each.chart
        text = run("helm", "template", chart, "--values", "-", given=json.dumps(each.values)).stdout
        for item in yaml.safe_load_all(text):
            if item["kind"] in ("Deployment", "DaemonSet"):
                tolerations = item["spec"]["template"]["spec"]["tolerations"]
                found[item["metadata"]["name"]] = {toleration.get("key") for toleration in tolerations}
    return found


def test_the_pools_taints_are_tolerated_beside_what_the_charts_tolerate(programs, tmp_path):
    plain = tolerated(tmp_path)
    tainted = tolerated(tmp_path, pools=POOLS, controlPlane={"taints": ["example.com/cp:NoSchedule"]})
    for name in ("metallb-speaker", "metallb-controller", "cilium-operator"):
        assert tainted[name] - plain[name] == {*KEYS, "example.com/cp"}, name
        assert plain[name] <= tainted[name], name


def test_a_tenants_own_tolerations_win(programs, tmp_path):
    own = {"values": {"controller": {"tolerations": [{"key": OWN, "operator": "Exists"}]}}}
    assert tolerated(tmp_path, pools=POOLS, metallb=own)["metallb-controller"] == {OWN}
