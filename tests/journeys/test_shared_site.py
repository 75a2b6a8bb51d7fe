"""The journeys can run in any order only if the sandbox that they share forgets each of them."""

import pytest

from tests.support.site import eventually, listens

pytestmark = pytest.mark.long


def test_nothing_is_left_of_the_last_test(shared_site, tmp_path):
    with shared_site.lent(tmp_path / "first") as site:
        fleet, address = (site.fleet / "fleet.yaml").read_text(), site.address(9, 10)
        site.admin("POST", "/pools", poolid="left")
        site.sandbox.add_machine(address)
        eventually(lambda: listens(address, 50000))
        site.management.kubectl("create", "namespace", "tenantry-acme")
        site.write_tenant("acme", id=1)
        (site.fleet / "fleet.yaml").write_text("broken")
        (site.sandbox.folder.run / "state/left").touch()
        (site.root / "left").touch()
        site.env["LEFT"] = "1"
        site.tenantry("sandbox", "fault", "--request", "GET /pools")
    with shared_site.lent(tmp_path / "second") as site:
        assert site.requests() == []
        assert "left" not in [pool["poolid"] for pool in site.admin("GET", "/pools")]
        assert not listens(address, 50000)
        assert "tenantry-acme" not in site.management.kubectl("get", "namespaces").stdout
        assert (site.fleet / "fleet.yaml").read_text() == fleet
        assert [*site.root.rglob("left"), *site.fleet.glob("tenants/*")] == []
        assert "LEFT" not in site.env
        assert site.ask("GET", "/version", site.env["PROXMOX_VE_API_TOKEN"]).ok
