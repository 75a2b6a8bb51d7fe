"""The Firewall resource keeps tenants apart, also while it changes the rules of a VM that runs."""

import pytest

from tenantry.fleet.errors import TenantryError
from tenantry.sites.proxmox.api.client import Proxmox
from tests.support.proxmox_tenant import ignore_progress


@pytest.fixture
def firewall(live):
    """Is the firewall of acme-general-1."""
    live.read_without_http()
    acme = live.created["acme"]
    return acme.firewall(acme.plan.vms[1])


@pytest.fixture
def vm_path(live):
    return live.vms("acme")["acme-general-1"]["path"]


def test_the_firewalls_keep_the_tenants_apart_and_off_the_hosts(live):
    node, neighbour = live.address(1, 10), live.address(2, 3)
    assert live.connects(node, live.address(1, 2), 6443)
    assert live.connects(live.address(0, 10), live.address(2, 2), 6443)
    assert live.connects(node, "203.0.113.9", 443)
    assert not live.connects(node, neighbour, 6443)
    assert not live.connects(node, live.address(0, 101), 8006)
    assert not live.connects(node, "203.0.113.9", 443, source=neighbour)


def test_a_repeated_create_and_a_delete_write_nothing(live, firewall):
    with live.no_writes():
        assert firewall.create(ignore_progress) == firewall.read() == firewall
        firewall.delete(ignore_progress)


@pytest.mark.parametrize(
    "change",
    [
        "create {}/rules --type out --action ACCEPT --enable 1",
        "delete {}/rules/0",
        "create {}/ipset/ipfilter-net0 --cidr 127.0.0.9",
        "set {}/options --enable 0",
    ],
)
def test_a_change_by_hand_is_read_and_put_right(live, firewall, vm_path, change):
    live.as_root(f"pvesh {change.format(f'{vm_path}/firewall')}")
    found = firewall.read()
    assert found != firewall
    firewall.update(found, ignore_progress)
    assert firewall.read() == firewall


@pytest.mark.parametrize("lost", ["POST .*/rules", "DELETE .*/rules", "POST .*/ipset", "PUT .*/rules"])
def test_a_lost_reply_leaves_no_rule_twice(live, firewall, lost):
    wanted = firewall.with_fields(rules=firewall.rules[1:], sources=["127.0.0.9"])
    with live.fault(request=lost, effect="lose-reply", times=1):
        wanted.update(firewall, ignore_progress)
    assert 596 in [each["status"] for each in live.requests()]
    assert wanted.read() == wanted


def test_no_step_of_an_update_opens_what_old_and_new_rules_both_close(live, firewall, monkeypatch):
    node, host, send, passed = live.address(1, 10), live.address(0, 101), Proxmox._send, []

    def send_and_probe(*request):
        reply = send(*request)
        passed.append(live.connects(node, host, 8006))
        return reply

    monkeypatch.setattr(Proxmox, "_send", send_and_probe)
    allow_all = {"type": "out", "action": "ACCEPT", "enable": "1"}
    deny_host = {"type": "out", "action": "DROP", "dest": host, "enable": "1"}
    wanted = firewall.with_fields(rules=[deny_host, allow_all])
    wanted.update(firewall, ignore_progress)
    assert wanted.read() == wanted
    assert set(passed) == {False}


def test_rules_that_are_accepted_but_not_shown_are_named(live, firewall):
    with (
        live.fault(request="POST .*/rules", effect="ignore"),
        pytest.raises(TenantryError, match=r"Proxmox accepted the rules at .*/101010/firewall"),
    ):
        firewall.with_fields(rules=firewall.rules[:1]).update(firewall, ignore_progress)
    assert firewall.read() == firewall


def test_it_is_gone_only_when_its_vm_is_proven_gone(live, firewall, vm_path):
    with live.fault(host=vm_path.split("/")[2]), pytest.raises(TenantryError, match="No route to host"):
        firewall.read()
    live.admin("PUT", "/pools", poolid="tenantry/acme", vms=101010, delete=1)
    assert firewall.read() == firewall
    with live.no_writes(), pytest.raises(TenantryError, match="VM 101010 is not in the pool"):
        firewall.create(ignore_progress)
    live.admin("POST", f"{vm_path}/status/stop")
    live.admin("DELETE", vm_path)
    assert firewall.read() is None
