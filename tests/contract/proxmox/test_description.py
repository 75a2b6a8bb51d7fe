from tenantry.sites.proxmox.api.description import describe


def test_a_site_is_described_without_its_names(proxmox):
    found = describe(proxmox.settings)
    assert found.software.startswith("Proxmox VE 9.")
    assert found.shape["Hosts"] == "3 with 64 CPUs and 256Gi"
    assert (found.shape["Boot disks"], found.shape["Network"]) == ("lvmthin", "a VLAN for each tenant")
    assert {"pve1": "host", "pve2": "host", "pve3": "host"}.items() <= found.private_names.items()
    assert "cluster" in found.private_names.values()
    assert [name for name in found.private_names if name in str(found.shape)] == []


def test_the_hosts_are_known_although_another_request_fails(proxmox):
    with proxmox.fault(request="GET /(version|cluster/status|storage)", status=403):
        found = describe(proxmox.settings)
    assert (found.software, found.shape["Images"]) == ("", "not known")
    assert found.private_names["pve3"] == "host"


def test_a_site_that_refuses_the_login_is_described_from_its_settings(proxmox):
    proxmox.configure(draining=["rack7"])
    with proxmox.fault(request=".", status=401):
        found = describe(proxmox.settings)
    assert (found.shape["Hosts"], found.shape["Volumes"]) == ("not known", "dir")
    assert found.private_names["rack7"] == "host"
