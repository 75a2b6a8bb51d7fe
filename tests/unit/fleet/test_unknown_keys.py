"""What an unknown or misplaced key is told, and that it works when followed."""

import re

import pytest

from tenantry.fleet.errors import FileError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.loading.validation import keys_within
from tenantry.fleet.schema.fleet_file import FleetFile
from tenantry.fleet.schema.tenant_file import TenantFile
from tenantry.fleet.suggestions import suggestion
from tenantry.sites.proxmox.settings import ProxmoxSettings
from tests.support import fleets


def findings(folder, acme=None, site=None, **top):
    try:
        return load_fleet(
            fleets.write(folder, {"acme": fleets.ACME | (acme or {})}, site, **top)
        ).findings_for("acme")
    except FileError as error:
        return error.findings


def nested(path):
    """Returns fields that set something at a path such as `pools.NAME.taints[].key`."""
    value = "x"
    for step in reversed(path.replace("NAME", "acme").split(".")):
        value = {step.removesuffix("[]"): [value] if step.endswith("[]") else value}
    return value


@pytest.mark.parametrize(("part", "model"), [("acme", TenantFile), ("site", ProxmoxSettings)])
def test_all_valid_keys_are_listed(tmp_path, part, model):
    (found,) = findings(tmp_path, **{part: {"zzz": 1}})
    listed = set(found.message.partition("choose from ")[2].split(", "))
    assert listed - {"extends"} == {field.alias for field in model.model_fields.values()}


def test_a_list_of_many_names_says_how_many_it_leaves_out():
    text = suggestion("", [f"tenant-{n:03}" for n in range(500)])
    assert text.count("tenant-") + int(re.search(r" and (\d+) more$", text)[1]) == 500


def test_each_place_that_is_offered_for_a_key_takes_it(tmp_path):
    keys = sorted(
        {*keys_within(FleetFile), *keys_within(ProxmoxSettings), *keys_within(TenantFile)} - {"site"}
    )
    told = [
        each
        for n in range(0, len(keys), 40)
        for each in findings(tmp_path, dict.fromkeys(keys[n : n + 40], 1))
    ]
    offers = 0
    for each in told:
        places = re.findall(r"`([^`]+)`", each.message)
        if each.message.startswith("only the operator"):
            site = [
                nested(place.removeprefix("sites.SITE.")) for place in places if place.startswith("sites.")
            ]
            top = [nested(place) for place in places if not place.startswith("sites.")]
            tries = [*({"site": fields} for fields in site), *top]
        elif each.message.startswith("unknown key here"):
            tries = [{"acme": nested(f"{place}.{each.field}")} for place in places]
        else:
            continue
        for fields in tries:
            offers += 1
            assert [str(one) for one in findings(tmp_path, **fields) if "unknown key" in one.message] == []
    assert offers > 100


def test_a_tenants_key_in_the_defaults_is_sent_to_the_tenants_file(tmp_path):
    (found,) = findings(tmp_path, defaults={"pools": {}})
    assert found.message == "unknown key here; it belongs in a tenant's file"


@pytest.mark.parametrize(
    ("pool", "words"),
    [
        ({"gpu": 1}, "`pci: [NAME]`"),
        ({"GPUs": 1}, "`pci: [NAME]`"),
        ({"bios": "uefi"}, "'ovmf', which is UEFI"),
    ],
)
def test_hardware_under_its_everyday_name_is_sent_to_the_right_field(tmp_path, pool, words):
    (found,) = findings(tmp_path, {"pools": {"app": pool}})
    assert words in found.message
