"""Which errors of each kind of site mean that it has no room for a node."""

from types import SimpleNamespace

import pytest

from tenantry.automation.reconcile.scaling_rules import Shortage, shortage_in
from tenantry.fleet.findings import RefusalError, failed
from tenantry.sites.cloudstack.api.errors import CloudStackError
from tenantry.sites.hetzner.api.errors import HetznerError


@pytest.mark.parametrize(
    ("kind", "error", "shortage"),
    [
        ("proxmox", RefusalError("acme", [failed("no-host-fits", "no host can take it")]), Shortage.PLANNED),
        ("proxmox", RefusalError("acme", [failed("privilege-missing", "it lacks VM.Allocate")]), None),
        (
            "hetzner",
            HetznerError("Hetzner refused (resource_unavailable).", "resource_unavailable"),
            Shortage.MET,
        ),
        ("hetzner", HetznerError("Hetzner refused (unauthorized).", "unauthorized"), None),
        ("cloudstack", CloudStackError("CloudStack did not deploy it", 533), Shortage.MET),
        ("cloudstack", CloudStackError("CloudStack did not deploy it", 530), None),
    ],
)
def test_only_a_lack_of_room_gives_up_nodes(kind, error, shortage):
    assert shortage_in(error, SimpleNamespace(kind=kind)) is shortage
