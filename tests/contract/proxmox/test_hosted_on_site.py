"""A tenant with a hosted control plane, on a simulated Proxmox site."""

import pytest

from tenantry.clients.hosted.endpoint import EndpointService
from tests.support.proxmox_site import failures_by_code

HOSTED = {"id": 3, "controlPlane": {"hosted": True}}


@pytest.fixture
def endpoint(live):
    live.read_without_http()
    return live.enable_hosting()


def test_its_rules_name_the_endpoint_and_the_reports_see_when_that_has_moved(live, endpoint, monkeypatch):
    live.create_tenant("initech", **HOSTED, csi=False, pools={"web": {}})
    worker = live.address(3, 10)

    assert [port for port in (2379, 6443, 8132, 50001) if live.connects(worker, str(endpoint), port)] == [
        6443,
        8132,
        50001,
    ]
    for report in (live.audit, live.diagnose):
        assert [str(each) for each in report("initech").findings if "VM 103010" in str(each)] == []

    monkeypatch.setattr(EndpointService, "recorded_address", lambda _: endpoint + 1)

    assert "has other rules" in failures_by_code(live.audit("initech").findings)["not-isolated"]
    assert any("has other rules" in str(each) for each in live.diagnose("initech").findings)


def test_one_without_workers_is_live_and_can_be_marked_as_bootstrapped(live, endpoint):
    live.create_tenant("initech", **HOSTED, csi=False)
    tenant = live.tenant("initech")
    assert live.plan("initech").cluster.never_bootstrapped

    live.kind.machines(tenant).mark_bootstrapped()

    cluster, inventory = live.plan("initech").cluster, live.kind.inventory(tenant.site)
    assert (cluster.never_bootstrapped, cluster.recorded_as_hosted) == (False, True)
    assert (inventory.tenants["initech"].machines, inventory.drift(tenant)) == ({}, [])
    assert failures_by_code([*live.audit("initech").findings, *live.diagnose("initech").findings]) == {}
