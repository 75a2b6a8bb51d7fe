"""What users' state and records hold must not change when code moves, and must when the program does."""

import shutil
from pathlib import Path

import pytest

import tenantry
from tenantry.automation.reconcile.desired import source_digest
from tenantry.provider import talos
from tenantry.sites import kind_declaring, kind_named, kind_names

PACKAGE = Path(tenantry.__file__).parent


def test_our_resources_keep_their_released_type_tokens():
    of_sites = [each for name in kind_names() for each in kind_named(name).provider_resources()]
    of_talos = [getattr(talos, name) for name in talos.__all__]
    assert {each.type_token for each in (*of_sites, *of_talos)} >= {
        *(f"tenantry:proxmox:{name}" for name in ("Firewall", "Pool", "Storage", "Token", "User")),
        *(f"tenantry:talos:{name}" for name in ("Kubeconfig", "Talosconfig", "Rollout", "Roster")),
        *(f"tenantry:talos:{name}" for name in ("Schematic", "Secrets", "Software", "StaticMachines")),
    }
    # The provider finds a kind's resource by this.
    assert all(kind_declaring(each.type_token) for each in of_sites)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The package as a wheel has it, with folders in place of the checkout's links."""
    target = tmp_path_factory.mktemp("installed") / "tenantry"
    return shutil.copytree(PACKAGE, target, ignore=shutil.ignore_patterns("__pycache__"))


def test_the_programs_digest_is_the_same_in_a_checkout_and_an_installation(installed):
    assert source_digest(installed) == source_digest(PACKAGE)


@pytest.mark.parametrize(
    ("path", "counts"),
    [
        ("fleet/plan/new.py", True),
        ("clients/new.py", True),
        ("provider/new.py", True),
        ("components/new.py", True),
        ("sites/proxmox/plan/new.py", True),
        ("sites/proxmox/charts/controller/templates/_new.tpl", True),
        ("charts/manifests/templates/new.yaml", True),
        ("another_package/new.py", True),
        ("automation/new.py", False),
        ("sandbox/new.py", False),
    ],
)
def test_the_programs_digest_covers_all_that_shapes_a_tenant(installed, path, counts):
    before = source_digest(installed)
    (installed / path).parent.mkdir(exist_ok=True)
    (installed / path).write_text(path)
    after = source_digest(installed)
    (installed / path).unlink()
    assert (after != before) == counts
