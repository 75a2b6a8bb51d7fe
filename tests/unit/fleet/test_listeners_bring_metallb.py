"""A file with `listeners` needs no other setting on any kind of site."""

import pytest

from tenantry.fleet.errors import FileError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.plan.installations import all_installations
from tests.support import fleets

LISTENERS = {"public": {"ports": [{"port": 443, "pools": "cp"}]}}
HETZNER = {
    "kind": "hetzner",
    "endpoint": "http://127.0.0.1:1/v1",
    "locations": ["fsn1"],
    "token": {"env": "HC_{tenant}"},
}


@pytest.mark.parametrize("defaults", [{}, {"loadBalancer": False}])
def test_on_proxmox_they_install_what_load_balancer_does(tmp_path, defaults):
    def installed(**fields):
        acme = fleets.tenant(tmp_path, top={"defaults": defaults}, listeners=LISTENERS, **fields)
        return all_installations(fleets.plan(acme).cluster)

    assert installed() == installed(loadBalancer=True)
    assert "metallb" in {each.name for each in installed()}


def test_on_hetzner_they_bring_no_metallb(tmp_path):
    fleets.write(tmp_path, {"acme": fleets.ACME | {"listeners": LISTENERS}}, sites={"dc1": HETZNER})
    assert not load_fleet(tmp_path).tenant("acme").settings.load_balancer


def test_a_file_that_also_refuses_metallb_is_faulty(tmp_path):
    with pytest.raises(FileError, match="MetalLB serves them"):
        fleets.tenant(tmp_path, listeners=LISTENERS, loadBalancer=False)
