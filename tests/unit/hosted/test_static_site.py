import pytest

from tenantry.fleet.errors import FileError
from tests.support import fleets

ALLOTMENT = {"subnet": "127.1.1.0/24", "machines": "127.1.1.10-127.1.1.99", "link": "enp1s0"}
SITES = {"sites": {"dc1": {"kind": "static", "tenants": {"acme": ALLOTMENT}}}}


def test_only_a_control_plane_of_machines_needs_a_vip(tmp_path):
    hosted = fleets.hosted_tenant(tmp_path, top=SITES, pools={"web": {"addresses": ["127.1.1.10"]}})

    assert [each.pool for each in fleets.plan(hosted, None).cluster.machines] == ["web"]
    with pytest.raises(FileError, match=r"needs a VIP; the operator sets the site's `tenants\.acme\.vip`"):
        fleets.tenant(tmp_path, top=SITES, controlPlane={"addresses": ["127.1.1.10"]})
