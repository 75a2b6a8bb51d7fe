"""A hosted tenant's project on the real OpenStack services."""

import pytest

from tenantry.sites.openstack.plan import collections, firewall
from tests.support.proxmox_site import failures_by_code

pytestmark = pytest.mark.engine


def test_each_worker_has_a_floating_ip_whose_loss_is_drift(openstack):
    endpoint = openstack.enable_hosting()
    fields = {"controlPlane": {"hosted": True}, "pools": {"web": {}}, "firewall": {"egress": []}}
    openstack.make_live("acme", id=1, ccm=False, **fields)
    tenant, plan = openstack.tenant("acme"), openstack.plan("acme")

    ((key, address),) = plan.contents.own(collections.FLOATING_IPS).items()
    (worker,) = plan.cluster.machines
    assert (key, address.row["floating_ip_address"]) == (worker.name, worker.route.address)
    assert (plan.cluster.recorded_as_hosted, plan.may_need_repairs) == (True, False)
    rules = firewall.rules_in(plan.contents.own(collections.SECURITY_GROUPS)["acme-nodes"].row)
    assert [each for each in rules if "6443" in each or str(endpoint) in each] == [
        f"tcp {port} to {endpoint}/32" for port in (50001, 6443, 8132)
    ]
    assert openstack.kind.tenant_inventory(tenant).drift(tenant) == []
    assert failures_by_code(openstack.audit("acme").findings) == {}
    openstack.enable_hosting(slot=201)
    assert f"to {endpoint}/32" in failures_by_code(openstack.audit("acme").findings)["firewall-changed"]

    openstack.project("acme").api.delete("network", f"/floatingips/{address.id}")

    assert openstack.kind.tenant_inventory(tenant).drift(tenant) == ["floating IP acme-web-1 is gone"]
