"""A hosted tenant with one worker on each further kind of site. Proxmox's are in test_hosted.py."""

import pytest

from tests.support.hosted import HostedTenant
from tests.support.kinds import KINDS
from tests.support.site import failed, run, taint_keys

pytestmark = [pytest.mark.long, pytest.mark.minutes(2)]

WORKER = "acme-general-1"


@pytest.fixture(params=["static", "hetzner", "openstack", "cloudstack"])
def kind(request):
    return KINDS[request.param](request.getfixturevalue(KINDS[request.param].fixture), is_hosted=True)


def test_a_hosted_tenant_takes_only_its_worker_and_leaves_nothing(kind):
    site, acme = kind.site, HostedTenant(kind.site)
    kind.write(**only_what_it_needs_to_boot(site) if kind.makes_machines else {})
    acme.tenantry("up")
    cluster = acme.cluster()

    assert cluster.nodes().keys() == {WORKER}
    assert "node.cloudprovider.kubernetes.io/uninitialized" not in taint_keys(cluster.nodes()[WORKER])
    assert hostname_by_its_talosconfig(acme) == WORKER
    assert "Connect to server" in cluster.kubectl("logs", "-n=kube-system", "ds/konnectivity-agent").stdout
    if kind.makes_machines:
        assert kind.machines().keys() == {WORKER}
        assert cluster.run_pod_with_volume("data", WORKER)["status"]["phase"] == "Bound"
    with site.no_writes():
        assert site.changes("up", "--refresh") == []
    assert failed(site.findings("audit")) == {}

    acme.tenantry("destroy", "--yes", *["--delete-volumes"] if kind.makes_machines else [])
    assert kind.is_empty()
    assert acme.namespace not in site.management.kubectl("get", "namespaces").stdout
    acme.assert_nothing_runs()


def only_what_it_needs_to_boot(site):
    """The worker can then join only by the rules for its endpoint."""
    proxy = f"http://{site.address(9, 3)}:3128"
    return {
        "firewall": {"egress": []},
        "dns": [site.address(9, 1)],
        "ntp": [site.address(9, 2)],
        "proxy": {"http": proxy, "https": proxy},
    }


def hostname_by_its_talosconfig(acme):
    """Asks the node that the talosconfig names, at the endpoint that it names."""
    acme.tenantry("talosconfig", "--out", path := acme.site.root / "acme.talosconfig")
    read = "read", "/proc/sys/kernel/hostname"
    return run("talosctl", f"--talosconfig={path}", *read, env=acme.site.env).stdout.strip()
