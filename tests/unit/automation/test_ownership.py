"""The runner tells its own resources in a stack from those that a user has added."""

from pathlib import Path

import pytest

from tenantry.automation.engine.ownership import ForeignResourceError, require_only_own_resources
from tenantry.automation.engine.state.stored import StoredStack

URNS = (Path(__file__).parents[2] / "journeys/urns.txt").read_text().split()
STACK = "urn:pulumi:acme::tenantry::pulumi:pulumi:Stack::tenantry-acme"
CLUSTER = "tenantry:index:TenantCluster"
CONFIG_MAP = "kubernetes:core/v1:ConfigMap"


def urn(types, name):
    return f"urn:pulumi:acme::tenantry::{types}::{name}"


def exported(own_urn, others):
    """Any resource with the right types will do as the parent."""
    ancestors, _, own_type = own_urn.split("::")[2].rpartition("$")
    parent = next((each for each in others if each.split("::")[2] == ancestors), STACK)
    is_component = any(each.split("::")[2].startswith(f"{own_urn.split('::')[2]}$") for each in others)
    is_custom = own_type.startswith("pulumi:providers:") or not is_component
    return {
        "urn": own_urn,
        "type": own_type,
        "custom": is_custom,
        "parent": "" if own_urn == STACK else parent,
    }


def check(*added, pending=()):
    everything = [*URNS, *added]
    deployment = {
        "resources": [exported(each, everything) for each in everything],
        "pending_operations": [
            {"type": "creating", "resource": exported(each, everything)} for each in pending
        ],
    }
    require_only_own_resources("acme", StoredStack.of(deployment))


def test_all_that_the_program_declares_is_its_own_and_so_are_default_providers():
    check(
        urn("pulumi:providers:kubernetes", "default_4_25_0"),
        urn(f"{CLUSTER}$pulumi:providers:kubernetes", "cluster"),
        urn(f"{CLUSTER}$tenantry:index:AddOns", "add-ons"),
        urn(f"{CLUSTER}$tenantry:index:AddOns$kubernetes:helm.sh/v3:Release", "hello"),
        urn(f"{CLUSTER}$tenantry:index:Autoscaler", "autoscaler"),
        urn(f"{CLUSTER}$tenantry:index:Autoscaler$kubernetes:helm.sh/v3:Release", "autoscaler"),
        urn(f"{CLUSTER}$tenantry:talos:Schematic", "extensions"),
        urn(f"{CLUSTER}$tenantry:talos:Schematic", "pool-gpu"),
    )
    require_only_own_resources("acme", StoredStack())


@pytest.mark.parametrize(
    "types",
    [
        CONFIG_MAP,
        "pulumi:providers:kubernetes",
        "proxmoxve:download/file:File",
        CLUSTER,
        f"{CLUSTER}${CONFIG_MAP}",
        f"{CLUSTER}$kubernetes:helm.sh/v3:Release",
        f"{CLUSTER}$proxmoxve:index/vmLegacy:VmLegacy",
        f"{CLUSTER}${CLUSTER}",
        f"{CLUSTER}$proxmoxve:download/file:File",
        f"{CLUSTER}$pulumi:providers:kubernetes",
        f"{CLUSTER}$tenantry:index:Monitoring",
    ],
)
def test_anything_else_is_named_even_if_it_is_only_pending(types):
    for arguments in ({"added": [urn(types, "mine")]}, {"pending": [urn(types, "mine")]}):
        with pytest.raises(ForeignResourceError) as refusal:
            check(*arguments.get("added", ()), pending=arguments.get("pending", ()))
        assert str(refusal.value).splitlines()[1:] == [f"  - {types.rpartition('$')[2]} mine"]


def test_so_is_what_is_inside_a_users_component_and_a_long_list_is_cut():
    inside = [urn(f"shop:index:App${CONFIG_MAP}", f"n{number:02}") for number in range(30)]
    with pytest.raises(ForeignResourceError, match="plain `pulumi up`") as refusal:
        check(urn("shop:index:App", "app"), *inside)
    lines = str(refusal.value).splitlines()
    assert (lines[1], lines[-1]) == (f"  - {CONFIG_MAP} n00", "  - and 11 more")


@pytest.mark.parametrize(
    ("provider", "name"),
    [
        (f"{CLUSTER}$pulumi:providers:kubernetes", "cluster"),
        ("pulumi:providers:kubernetes", "default_4_25_0"),
    ],
)
def test_so_is_a_child_of_a_provider(provider, name):
    with pytest.raises(ForeignResourceError, match=f"{CONFIG_MAP} mine"):
        check(urn(provider, name), urn(f"{provider}${CONFIG_MAP}", "mine"))


def test_a_users_provider_is_no_default_one_whatever_its_name_starts_with():
    with pytest.raises(ForeignResourceError, match="kubernetes default-cluster"):
        check(urn("pulumi:providers:kubernetes", "default-cluster"))


def test_a_cluster_whose_settings_are_in_a_program_is_not_given_those_of_the_files():
    with pytest.raises(ForeignResourceError, match="would apply the files in their place"):
        check(urn(f"{CLUSTER}$tenantry:index:InlineSettings", "settings"))
