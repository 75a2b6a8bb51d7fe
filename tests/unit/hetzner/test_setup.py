"""The commands of `site-setup`, run by a shell in which their two programs only record what they get."""

import hashlib
import os

from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.plan.prerequisites import as_script
from tenantry.sites.hetzner.diagnose import setup
from tests.support import fleets
from tests.support.site import run

SITE = {"kind": "hetzner", "locations": ["fsn1"], "token": {"file": "it's/{tenant}"}}
RECORDERS = {"curl": "sha256sum", "hcloud-upload-image": 'echo "$HCLOUD_TOKEN $*"'}


def test_each_image_is_registered_and_then_uploaded_with_the_labels_that_a_plan_seeks(tmp_path):
    pools = {"arm": {"serverType": "cax11", "extensions": ["siderolabs/iscsi-tools"]}, "web": {}}
    files = {"acme": {"id": 1, "site": "dc1", "talos": "1.12.6", "extensions": [], "pools": pools}}
    tenant = load_fleet(fleets.write(tmp_path, files, sites={"dc1": SITE})).tenant("acme")
    for folder in ("it's", "bin"):
        (tmp_path / folder).mkdir()
    (tmp_path / "it's/acme").write_text("the-token\n")
    for name, body in RECORDERS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / "bin" / name).chmod(0o700)
    script = as_script("acme", setup.tenant_prerequisites(tenant))
    assert "the-token" not in script

    lines = run("sh", "-ec", script, env={"PATH": f"{tmp_path}/bin:{os.defpath}"}).stdout.splitlines()
    assert lines[0].split()[0] == hashlib.sha256(b"customization: {}\n").hexdigest()
    for registered, upload, architecture in zip(lines[::2], lines[1::2], ["amd64", "arm64"], strict=True):
        schematic = registered.split()[0]
        assert upload.startswith("the-token upload ")
        assert f"/image/{schematic}/v1.12.6/hcloud-{architecture}.raw.xz " in upload
        assert upload.endswith(f"--labels tenantry/talos=1.12.6,tenantry/schematic={schematic[:32]}")


def test_the_nodes_are_said_to_call_the_sites_own_discovery_service(tmp_path):
    site = SITE | {"discovery": "https://discovery.example.com"}
    tenant = load_fleet(fleets.write(tmp_path, sites={"dc1": site})).tenant("acme")
    (registries,) = (each for each in setup.tenant_prerequisites(tenant) if each.topic == "Registries")
    assert "and call https://discovery.example.com," in registries.text
