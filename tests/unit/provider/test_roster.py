"""What the roster remembers of each node, and what it says in a preview."""

import pytest

from tenantry.provider.talos import Roster
from tests.support.fake_cluster.tenant import Tenant

TENANT = Tenant.of(cp=3, general=1)


def specs(tenant):
    return tenant.specs(lambda name: (name, name))


def roster_after(first, *later):
    roster = Roster(nodes=specs(first)).create(print)
    for tenant in later:
        roster = Roster(nodes=specs(tenant)).update(roster, print)
    return roster


def test_a_revert_is_one_more_revision_of_only_the_nodes_that_the_edit_changed():
    entries = roster_after(TENANT, TENANT.edit_pool("general", cpu=4), TENANT, TENANT).entries
    assert (entries["acme-general-1"].revision, entries["acme-general-1"].software_revision) == (2, 0)
    assert entries["acme-cp-1"].revision == 0


def test_a_removed_node_is_remembered_without_its_patches():
    entry = roster_after(TENANT, TENANT.edit_pool("general", count=0)).entries["acme-general-1"]
    assert (entry.wanted, entry.spec.patches) == (False, [])


@pytest.mark.parametrize(
    ("edited", "lines"),
    [
        (TENANT.edit_pool("cp", count=5), ["planned: joins the control plane: acme-cp-4, acme-cp-5"]),
        (
            TENANT.edit_pool("cp", count=1),
            ["disruptive: drained, taken out of etcd, and deleted: acme-cp-2, acme-cp-3"],
        ),
        (
            TENANT.edit_pool("cp", cpu=4, disk=30),
            [
                "disruptive: rebooted one at a time, for 4 vCPUs (from 2), 30Gi of disk (from 20Gi): "
                "acme-cp-1, acme-cp-2, acme-cp-3"
            ],
        ),
    ],
)
def test_a_preview_says_what_happens_to_the_control_plane(edited, lines):
    assert list(map(str, roster_after(TENANT).forecast({"nodes": specs(edited)}))) == lines
