"""A JSON 6902 patch is told what to write instead, and the real talosctl does with that what was meant."""

import pytest
import yaml

from tenantry.clients.talos.config import Generator, new_secrets
from tenantry.clients.talos.patch_validation import validate_patches
from tenantry.fleet.document import value_in
from tenantry.fleet.errors import FileError
from tenantry.fleet.loading.file_warnings import find_warnings
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.plan.machine_config import patches
from tests.support import composed, fleets

OPERATION = "{op: add, path: /machine/sysctls/vm.swappiness, value: hunter2}"
REMEDY = "write {machine: {sysctls: {vm.swappiness: VALUE}}}"


@pytest.mark.parametrize(
    ("own", "place"),
    [
        (f"patches: [[{OPERATION}]]", "tenants/acme.yaml:3: patches[0]"),
        (f"patches: {OPERATION}", "tenants/acme.yaml:3: patches"),
        (f"patches:\n- |-\n  - {OPERATION}", "tenants/acme.yaml:5"),
        (f"patches: |\n  - {OPERATION}", "tenants/acme.yaml:4"),
        (f"patches: ['[{OPERATION}]']", "tenants/acme.yaml:3"),
        ('pools: {a: {patches: ["@p.json"]}}', "files/acme/p.json:1"),
    ],
)
def test_every_form_is_refused_with_the_patch_to_write(tmp_path, own, place):
    (fault,) = composed.faults(composed.write(tmp_path, own, {"files/acme/p.json": f"[{OPERATION}]"}))
    assert fault.startswith(f"{place}: this is a JSON 6902 patch")
    assert fault.endswith(REMEDY)


@pytest.mark.parametrize(
    "patch", [OPERATION, f"{{patch: [{OPERATION}]}}", f"{{target: {{}}, patch: '- {OPERATION}'}}"]
)
def test_a_form_that_the_release_validated_is_a_warning_until_talos_would_get_it(tmp_path, patch):
    fleet = load_fleet(composed.write(tmp_path, f"patches: [{patch}]"))
    (warning,) = find_warnings(fleet)
    assert warning.message.startswith("this is a JSON 6902 patch")
    with pytest.raises(FileError) as raised:
        validate_patches(fleets.plan(fleet.tenant("acme")).cluster)
    assert str(raised.value) == str(warning)


@pytest.fixture(scope="module")
def secrets(programs):
    return new_secrets("v1.12")


ADMISSION = ("cluster", "apiServer", "admissionControl")


@pytest.mark.parametrize(
    ("operation", "location", "result"),
    [
        ({"op": "remove", "path": "/cluster/apiServer/admissionControl"}, ADMISSION, None),
        ({"op": "remove", "path": "/cluster/apiServer/admissionControl/0"}, (*ADMISSION, 0), None),
        (
            {"op": "add", "path": "/machine/nodeLabels/a.example~1b"},
            ("machine", "nodeLabels", "a.example/b"),
            "x",
        ),
        ({"op": "add", "path": "/machine/certSANs/-"}, ("machine", "certSANs", -1), "x"),
        ({"op": "replace", "path": "/cluster/network/dnsDomain"}, ("cluster", "network", "dnsDomain"), "x"),
    ],
)
def test_the_patch_that_is_offered_has_the_same_effect(secrets, tmp_path, operation, location, result):
    (warning,) = fleets.tenant(tmp_path, patches=[operation]).document.warnings
    offered = warning.message.partition("; write ")[2].partition(", where")[0]
    filled_in = offered.replace("VALUE", "x").replace("KEY: NAME", "name: PodSecurity")
    cluster = fleets.plan(composed.acme(tmp_path, f"patches: [{filled_in}]")).cluster
    (node,) = cluster.machines
    text = Generator(secrets, "acme", cluster.endpoint, cluster.contract, "1.34.3").machine_config(
        node.name, patches(cluster, node), control_plane=True, platform=node.platform
    )
    assert (value_in(next(yaml.safe_load_all(text)), location) or None) == result
