"""The files that are kept for scaling, when today's differ from them."""

import shutil

import pytest
import yaml

from tenantry.automation.reconcile import applied_files
from tenantry.fleet.loading.fleet import Origin, load_fleet
from tests.support import fleets


@pytest.mark.parametrize(
    "replace_folder", [lambda path: path.symlink_to("../shared"), lambda path: path.touch()]
)
def test_nothing_of_a_newer_commit_changes_them(tmp_path, replace_folder):
    folder, origin = tmp_path / "export", Origin(home=tmp_path)
    patches = [{"machine": {"sysctls": {"vm.swappiness": each}}} for each in ("1", "2")]
    files = {
        "fleet.yaml": {
            "apiVersion": "tenantry/v1",
            "sites": {"dc1": fleets.SITE},
            "defaults": {"patches": ["@files/shared/patch.yaml"]},
        },
        "files/shared/patch.yaml": patches[0],
        "files/acme/inner/patch.yaml": patches[1],
        "tenants/acme.yaml": fleets.ACME | {"patches": ["@inner/patch.yaml"]},
        "certificates/site.pem": "today's",
    }
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(yaml.safe_dump(content))
    applied = load_fleet(folder, origin)
    packed = applied_files.pack(applied, applied.tenant("acme"))
    (folder / "files/shared/patch.yaml").write_text("machine: {}")
    shutil.rmtree(folder / "files/acme/inner")
    replace_folder(folder / "files/acme/inner")
    with applied_files.unpacked(packed, load_fleet(folder, origin), "acme") as kept:
        assert kept.tenant("acme").settings.patches == patches
        assert "today's" in (kept.folder / "certificates/site.pem").read_text()
