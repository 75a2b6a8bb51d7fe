"""What the program declares, under Pulumi's mocks."""

import asyncio
from types import SimpleNamespace

import pulumi
import pytest

from tenantry.components.planned_cluster import PlannedCluster
from tenantry.components.run_options import RunOptions
from tests.support import fleets

KUBECONFIG = """
current-context: a
contexts: [{name: a, context: {cluster: a, user: a}}]
clusters: [{name: a, cluster: {server: "https://127.0.0.1:1"}}]
users: [{name: a, user: {token: t}}]
"""


class Mocks(pulumi.runtime.Mocks):
    def new_resource(self, args):
        return args.name, args.inputs

    def call(self, args):
        raise AssertionError("the program calls no provider function")


@pytest.fixture
def declare(tmp_path, monkeypatch):
    # Installing a tool in this process leaves it without an event loop.
    asyncio.set_event_loop(asyncio.new_event_loop())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MANAGEMENT_KUBECONFIG", KUBECONFIG)
    register = pulumi.resource.register_resource

    def declare(**fields):
        seen = {}

        def recording(resource, kind, name, custom, remote, new_dependency, properties, options, *rest):
            seen[kind.rpartition(":")[2], name] = options, SimpleNamespace(**properties, token=kind)
            register(resource, kind, name, custom, remote, new_dependency, properties, options, *rest)

        monkeypatch.setattr(pulumi.resource, "register_resource", recording)
        pulumi.runtime.set_mocks(Mocks(), stack="acme", preview=True)
        plan = fleets.plan(fleets.tenant(tmp_path, **fields))
        pulumi.runtime.test(lambda: PlannedCluster(plan, RunOptions()))()
        return seen

    return declare


def test_without_controllers_nothing_is_declared_in_kubernetes_and_no_token_exists(declare):
    kinds = {kind for kind, _ in declare(ccm=False)}
    assert "VmLegacy" in kinds
    assert not kinds & {"Release", "Namespace", "kubernetes", "User", "Token", "Acl", "Storage"}


def test_objects_in_the_tenant_go_with_it_and_those_in_management_do_not(declare):
    releases = {name: options for (kind, name), (options, _) in declare().items() if kind == "Release"}
    assert {name: options.deleted_with is not None for name, options in releases.items()} == {
        "proxmox-ccm": True,
        "proxmox-csi-node": True,
        "ccm": False,
        "csi-controller": False,
    }


def test_a_vm_is_never_rebooted_twinned_or_stripped_of_volumes(declare):
    options, vm = declare()["VmLegacy", "acme-cp-1"]
    assert {"disks", "nodeName"} <= set(options.ignore_changes)
    assert options.delete_before_replace
    assert (vm.reboot_after_update, vm.delete_unreferenced_disks_on_destroy, vm.stop_on_destroy) == (
        False,
        False,
        True,
    )


def test_no_resource_is_of_a_kind_that_crashes_the_plugin_or_cannot_be_made_twice(declare):
    declared = declare(pools={"a": {}})
    from_the_plugin = {kind for (kind, _), (_, inputs) in declared.items() if "proxmoxve" in inputs.token}
    assert from_the_plugin == {"proxmoxve", "Acl", "File", "VmLegacy"}


def test_each_controller_has_the_least_rights_for_its_user_and_its_token(declare):
    acls = {
        (acl.path, acl.role_id, acl.user_id or acl.token_id)
        for (kind, _), (_, acl) in declare().items()
        if kind == "Acl"
    }
    assert acls == {
        (path, role, f"tenantry-acme-{controller}@pve{token}")
        for controller, path, role in [
            ("ccm", "/pool/tenantry/acme", "TenantryCCM"),
            ("csi", "/pool/tenantry/acme", "TenantryCSI"),
            ("csi", "/storage/tenantry-acme", "TenantryCSIVolumes"),
        ]
        for token in ("", "!g0")
    }
