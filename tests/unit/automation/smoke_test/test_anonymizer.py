import pytest

from tenantry.automation.smoke_test.anonymizer import Anonymizer, hosts_in_urls, names_in_image

NAMES = {
    "pve1": "host",
    "pve1-b": "host",
    "wile.md": "host",
    "ghcr.io": "host",
    "acme": "tenant",
    "test": "tenant",
    "host": "tenant",
    "/home/wile": "path",
    "/home/wile/fleet.git": "path",
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "10.64.1.10:50000 in 10.64.1.0/24, 10.64.1.10.",
            "[address-1]:50000 in [address-2]/24, [address-1].",
        ),
        ("10.64.1.2-10.64.1.99", "[address-1]-[address-2]"),
        ("ip%3D10.64.1.2%2F24", "ip%3D[address-1]%2F24"),
        ("fd00:1::5 is fd00:1:0:0:0:0:0:5", "[address-1] is [address-1]"),
        ("dial [2001:db8::1]:8006", "dial [[address-1]]:8006"),
        ("virtio=BC:24:11:0A:0B:0C, bc:24:11:0a:0b:0c", "virtio=[mac-1], [mac-1]"),
        ("link enxbc24110a0b0c", "link [mac-1]"),
        ("https://pve.Example.com:8006 or PVE.EXAMPLE.COM.", "https://[host-1]:8006 or [host-1]."),
        ("search corp.roadrunner, *.apps.example.co.uk", "search [host-1], *.[host-2]"),
        ("Pve.Corp.Example.COM", "[host-1]"),
        ("http://nexus:8081/x s3://state-bucket", "http://[host-1]:8081/x s3://[host-2]"),
        ("10.0.0.1.nip.example.org", "[host-1]"),
        ("k8s.io.example.org notk8s.io", "[host-1] [host-2]"),
        ("wile.md and pve.example.py", "[host-1] and [host-2]"),
        ("ops@corp, ops%40corp, wile.e@example.com.", "[user-1], [user-1], [user-2]."),
        ("UPID:pve1:00A:qmstart:1:ops@corp!ci:", "UPID:[host-1]:00A:qmstart:1:[user-1]![token-1]:"),
        (
            "root@pam!bank-1=[secret], root%40pam%21bank-1.",
            "[user-1]![token-1]=[secret], [user-1]![token-1].",
        ),
        ("tenantry@pve!bank tenantry-x-csi@pve!g2", "tenantry@pve![token-1] tenantry-x-csi@pve!g2"),
        ("corp.big-bank pve9.rack12 pve.BigBank.De", "[host-1] [host-2] [host-3]"),
        ("CN=BigBank Root CA,O=BigBank AG", "CN=[name-1],O=[name-2]"),
        ("'/O=BigBank AG/CN=pve1' expired", "'/O=[name-1]/CN=[host-1]' expired"),
        ("image-PVE1 pve1-b pve10", "image-[host-1] [host-2] pve10"),
        (r'"a\npve1" %2Fpve1', r'"a\n[host-1]" %2F[host-1]'),
        ("acme proxmox://acme/101", "[tenant-1] proxmox://[tenant-1]/101"),
        ("tenantry-acme-csi@pve", "tenantry-[tenant-1]-csi@pve"),
        ("api.acme.svc.cluster.local", "api.[tenant-1].svc.cluster.local"),
        ("/home/wile/fleet.git/x.yaml /home/wile/y", "[path-1]/x.yaml [path-2]/y"),
        ("smoke-test-cp-1 on pve1, test", "smoke-test-cp-1 on [host-1], [tenant-1]"),
    ],
)
def test_what_tells_whose_site_it_is_is_replaced(text, expected):
    assert Anonymizer(NAMES, keep="smoke-test")(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Talos v1.12.5, Proxmox VE 9.1.3, 12:30:45, 2026-01-05T12:00:00Z, 0.5 s",
        "ghcr.io/siderolabs/kubelet:v1.34.3@sha256:0abc https://factory.talos.dev/image",
        "topology.kubernetes.io/zone csi.proxmox.sinextra.dev",
        "lacks VM.Allocate and VM.Config.CPU for tenantry@pve!provisioner",
        "fleet.yaml:3 controller.go:12 steps.py:4 smoke-test-v1.12.5-abc.qcow2",
        "urn:pulumi:smoke-test::tenantry::tenantry:talos:Rollout::nodes",
        "listening on 0.0.0.0:10250 and https://127.0.0.1:7445, [secret]",
    ],
)
def test_what_is_the_same_on_every_site_stays(text):
    assert Anonymizer(NAMES, keep="smoke-test")(text) == text


def test_a_placeholder_means_the_same_in_every_text():
    anonymize = Anonymizer(hosts_in_urls('{"endpoint": "https://rack7:8006"}'), keep="smoke-test")
    assert anonymize("10.0.0.1 10.0.0.2 https://rack7") == "[address-1] [address-2] https://[host-1]"
    assert anonymize("lookup rack7 on 10.0.0.2") == "lookup [host-1] on [address-2]"


def test_an_images_repository_is_replaced_wherever_a_pull_names_it():
    anonymize = Anonymizer(names_in_image("nexus:5000/big.bank/shell:1.2@sha256:0abc"), keep="smoke-test")
    assert anonymize("pull nexus:5000/big.bank/shell:1.2") == "pull [host-1]:5000/[path-1]:1.2"
    assert (
        anonymize("/v2/big.bank/shell/manifests %3Abig.bank%2Fshell") == "/v2/[path-1]/manifests %3A[path-2]"
    )
    assert names_in_image("busybox:1.36") == {}


def test_a_host_with_a_default_name_does_not_garble_the_text():
    anonymize = Anonymizer(dict.fromkeys(["pve", "Proxmox", "localhost"], "host"), keep="smoke-test")
    text = "Proxmox: /etc/pve/user.cfg lacks tenantry@pve, says https://localhost:8006"
    assert anonymize(text) == text
    assert anonymize("pve.bank.example bank.pve") == "[host-1] [host-2]"


@pytest.mark.parametrize(
    "text",
    [
        "Check its console, its VLAN, the route from here and `firewall.admins`.",
        "controllers.hostAliases, limits.diskWorkPerStorage, runner.forge.api, controlPlane.memory",
        "defaults.registryMirrors, state.backend, access.oidc, fleet.yaml, user.cfg",
    ],
)
def test_the_name_of_a_field_stays(text):
    assert Anonymizer(NAMES, keep="smoke-test")(text) == text


def test_a_host_that_resembles_a_field_is_replaced():
    anonymize = Anonymizer({"state.backend": "host", "dc1": "site"}, keep="smoke-test")
    text = "`firewall.bank` bank.firewall.admins sites.bank.network state.backend https://firewall.admins"
    assert anonymize(text) == "`[host-1]` [host-2] [host-3] [host-4] https://[host-5]"
    assert anonymize("sites.dc1.firewall.admins") == "sites.[site-1].firewall.admins"
