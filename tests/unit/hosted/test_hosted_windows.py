"""Which changes to a hosted control plane wait for a window."""

import json

import pytest

from tenantry.fleet.plan.hosted.flags import extra_flags
from tenantry.fleet.windows.holding import hold
from tenantry.fleet.windows.in_force import InForce
from tests.support import fleets

NEW_IMAGE = "registry.example.com/tenantry-hosted:2"


@pytest.fixture
def held(tmp_path):
    def after(count, control_plane=None, **edit):
        before = fleets.hosted_tenant(tmp_path / "before", controlPlane={"hosted": True, "count": count})
        control_plane = {"hosted": True, "count": count, **(control_plane or {})}
        files = fleets.hosted_tenant(tmp_path / "after", controlPlane=control_plane, **edit)
        result = hold(files, InForce.decode(InForce.of(before).encode()))
        # The program gets only this text.
        return InForce.decode(result.in_force.encode()).applied_to(files), result.waiting

    return after


def test_what_restarts_a_lone_etcd_member_waits_and_the_rest_goes(held):
    hosting = {"image": NEW_IMAGE, "service": {"sourceRanges": ["192.0.2.0/24"]}}
    patch = {"cluster": {"apiServer": {"extraArgs": {"event-ttl": "2h"}}}}

    tenant, waiting = held(1, {"memory": "6Gi"}, hosting=hosting, patches=[patch], pools={"web": {}})

    assert waiting == (
        "controlPlane.memory: from 4Gi to 6Gi",
        f"management.hosting.image: from {fleets.HOSTING['image']} to {NEW_IMAGE}",
    )
    assert (tenant.is_hosted, tenant.spec.control_plane.memory) == (True, 4 * 2**30)
    assert tenant.hosting.image == fleets.HOSTING["image"]
    assert tenant.hosting.service.source_ranges
    assert (list(tenant.pools), extra_flags(tenant)["apiServer"]) == (["web"], {"event-ttl": "2h"})


def test_three_members_roll_at_once_but_an_upgrade_waits(held):
    tenant, waiting = held(3, {"cpu": 4}, hosting={"image": NEW_IMAGE}, kubernetes="1.34.4")

    assert waiting == ("kubernetes: from 1.34.3 to 1.34.4",)
    assert (tenant.spec.control_plane.cpu, tenant.hosting.image) == (4, NEW_IMAGE)


@pytest.mark.parametrize(("before", "after"), [(1, 3), (3, 1)])
def test_a_change_of_count_waits(held, before, after):
    tenant, waiting = held(before, {"count": after})

    assert waiting == (f"controlPlane.count: from {before} to {after}",)
    assert tenant.spec.control_plane.count == before


def test_a_switch_to_machines_is_left_for_the_run_to_refuse(held):
    tenant, waiting = held(1, {"hosted": False})

    assert (tenant.is_hosted, waiting) == (False, ())


def test_a_tenant_on_machines_stores_nothing_of_hosting(tmp_path):
    stored = InForce.of(fleets.hosted_tenant(tmp_path, controlPlane=None)).encode()

    assert list(json.loads(stored)) == ["format", "tenant", "defaults", "site"]
