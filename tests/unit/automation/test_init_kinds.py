"""`--kind` on the commands that start a fleet or a sandbox."""

import pytest
import yaml

from tenantry.fleet.loading.fleet import load_fleet
from tests.support.site import REPOSITORY
from tests.support.site import in_process as tenantry


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_init_and_new_make_a_valid_hetzner_fleet_that_installs_the_extra(tmp_path):
    assert "8006" not in tenantry("init", "--kind=hetzner").stderr
    assert tenantry("new", "acme").exit_code == 0
    result = tenantry("validate")
    assert (result.exit_code, result.stderr) == (0, "")
    assert load_fleet(tmp_path / "stacks").sites["dc1"].kind == "hetzner"
    assert (tmp_path / "requirements.txt").read_text() == f"tenantry[hetzner] @ {REPOSITORY.as_uri()}\n"


@pytest.mark.parametrize("forge", ["github", "gitea"])
def test_a_preview_job_is_told_to_take_read_only_tokens(tmp_path, forge):
    tenantry("init", "--kind=hetzner", f"--ci={forge}")
    jobs = {path.stem: path.read_text() for path in (tmp_path / f".{forge}/workflows").iterdir()}
    assert all(yaml.safe_load(text) and "PROXMOX" not in text for text in jobs.values())
    assert "HCLOUD_TOKEN_ACME: ${{ secrets.HCLOUD_PREVIEW_TOKEN_ACME }}" in jobs["preview"]
    assert "HCLOUD_TOKEN_ACME: ${{ secrets.HCLOUD_TOKEN_ACME }}" in jobs["apply"]


@pytest.mark.parametrize(
    "command",
    [
        ("init", "--gateway=127.64.0.1"),
        ("init", f"--ca-file={__file__}"),
        ("sandbox", "up", "--hosts=3"),
        ("sandbox", "up", "--proxmox=9"),
        ("sandbox", "up", "--equipped"),
    ],
)
def test_an_option_for_proxmox_is_refused_by_name(tmp_path, command):
    result = tenantry(*command, "--kind=hetzner")
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert f"{command[-1].partition('=')[0]} is for a Proxmox site" in result.stderr


def test_init_and_new_make_a_valid_cloudstack_fleet_with_a_network_that_it_takes(tmp_path):
    tenantry("init", "--kind=cloudstack")
    tenantry("new", "acme")
    tenantry("validate")
    site = load_fleet(tmp_path / "stacks").sites["dc1"]
    assert (site.kind, site.network.prefixlen) == ("cloudstack", 22)


def test_init_and_new_make_a_valid_kubevirt_fleet_whose_tenant_is_hosted(tmp_path):
    tenantry("init", "--kind=kubevirt", "--ci=github")
    tenantry("new", "acme")
    result = tenantry("validate")
    acme = load_fleet(tmp_path / "stacks").tenant("acme")
    assert (result.exit_code, result.stderr) == (0, "")
    assert (acme.site.kind, acme.is_hosted, acme.has_ccm) == ("kubevirt", True, True)
    assert "KUBEVIRT_PREVIEW_KUBECONFIG" in (tmp_path / ".github/workflows/preview.yaml").read_text()


def test_new_writes_a_hosted_tenant_once_the_fleet_can_host_it(tmp_path):
    tenantry("init", "--kind=hetzner")
    refused = tenantry("new", "acme", "--hosted")
    assert (refused.exit_code, "`management.hosting`" in refused.stderr) == (2, True)

    with (tmp_path / "stacks/fleet.yaml").open("a") as file:
        file.write("management: {kubeconfig: {env: MANAGEMENT}, hosting: {image: example.com/hosted:1}}\n")
    assert tenantry("new", "acme", "--hosted", "--control-plane=3").exit_code == 0
    assert tenantry("new", "globex").exit_code == 0

    tenants = load_fleet(tmp_path / "stacks").tenants
    assert {name: (each.is_hosted, each.spec.control_plane.count) for name, each in tenants.items()} == {
        "acme": (True, 3),
        "globex": (False, 1),
    }
