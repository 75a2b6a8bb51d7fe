"""What `recover` stores for a hosted control plane whose files have changed since it was installed."""

import json
from dataclasses import replace

import pytest

from tenantry.automation.engine.rebuild import as_built
from tenantry.automation.engine.rebuild.hosted import LiveControlPlane
from tenantry.fleet.health.readiness import NodeState
from tenantry.fleet.plan.hosted import values
from tenantry.provider import hosted
from tests.support import fleets, hosted_charts

pytestmark = pytest.mark.usefixtures("programs")

LOGINS = {"management": "", "secrets": "", "cluster": "acme", "timeout": 1}
ETCD = hosted.Etcd(
    **LOGINS,
    **dict.fromkeys(("backups", "restore_from", "wiped_for", "storage_class", "pod_digest"), ""),
    count=1,
    has_had_data=False,
    kubernetes="1.34.3",
    volume_size=1,
)


@pytest.fixture
def live(tmp_path):
    plan = hosted_charts.plan_of(fleets.hosted_tenant(tmp_path, controlPlane={"hosted": True, "count": 3}))
    installed = {"files": hosted_charts.files_of(plan), "etcd": {"kubernetes": "1.33.4"}}
    return LiveControlPlane(plan, values.control_plane_values(plan) | installed, api_answers=True)


def test_the_pods_keep_their_certificates_until_the_next_up_adds_a_name(live):
    names = values.certificate_names(live.plan)

    found = live.as_applied(hosted.Certificates(secrets="", cluster="acme", names=[*names, "a.example.com"]))

    assert json.loads(found.content.get_secret_value()) == live.values["files"]
    assert (found.names, found.outdated({})) == (names, [])


def test_the_next_preview_foretells_what_the_files_would_do_to_etcd(live):
    found = live.as_applied(ETCD)

    effects = " ".join(each.text for each in found.forecast(ETCD.model_dump()))
    assert "a backup is taken" in effects
    assert "etcd shrinks to one member" in effects


def test_only_a_tenant_that_never_started_may_get_an_empty_etcd(live):
    def recovered(*, never_bootstrapped):
        plan = replace(live.plan, never_bootstrapped=never_bootstrapped)
        return LiveControlPlane(plan, {}, api_answers=False).as_applied(ETCD)

    assert recovered(never_bootstrapped=False) == ETCD
    assert recovered(never_bootstrapped=True) is None


def test_a_static_worker_that_left_the_file_is_not_taken_for_a_control_plane_node(tmp_path):
    plan = fleets.plan(fleets.hosted_tenant(tmp_path, pools={"web": {"count": 1}})).cluster
    address = plan.subnet[200]
    name = f"acme-web-{str(address).replace('.', '-')}"
    nodes = {name: NodeState(True, "", f"static://acme/{address}", {}, frozenset())}

    assert not as_built.unlisted_static_nodes(plan, nodes)[name].control_plane
    assert as_built.unlisted_static_nodes(replace(plan, machines=[]), nodes) == {}
