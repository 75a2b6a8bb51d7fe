"""`TenantCluster` in a user's program, under Pulumi's mocks, planned against the simulated site."""

import asyncio
import json
import re
import shlex
from pathlib import Path

import pulumi
import pytest
import yaml

from tenantry import FleetFile, TenantCluster, TenantClusterArgs, TenantFile
from tenantry.components import planned_cluster, program

ACME = {"id": 1, "site": "dc1"}
RELEASED_NAMES = Path(__file__).parents[1] / "journeys/urns.txt"


class Stack(pulumi.runtime.Mocks):
    """Runs programs as a preview, and keeps what they declare and warn of."""

    def __init__(self, monkeypatch):
        self.resources, self.warnings = [], []
        monkeypatch.setattr(pulumi.log, "warn", self.warnings.append)

    def preview(self, declare, name="dev"):
        asyncio.set_event_loop(asyncio.new_event_loop())
        pulumi.runtime.settings.set_root_resource(None)
        pulumi.runtime.set_mocks(self, project="tenantry", stack=name, preview=True)
        pulumi.runtime.test(declare)()

    def new_resource(self, args):
        self.resources.append(args)
        return args.name, args.inputs

    def call(self, args):
        raise AssertionError("the program calls no provider function")

    def inputs_of(self, type_name):
        return [each.inputs for each in self.resources if each.typ.endswith(f":{type_name}")]


@pytest.fixture
def stack(proxmox, tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    return Stack(monkeypatch)


@pytest.fixture
def cluster(proxmox):
    def cluster(name="acme", spec=ACME, opts=None, **arguments):
        return TenantCluster(
            name, TenantClusterArgs(**{"fleet": proxmox.fleet, "spec": spec, **arguments}), opts
        )

    return cluster


def test_its_outputs_are_typed_and_the_credentials_are_secrets(proxmox, stack, cluster):
    seen = {}

    async def declare():
        acme = cluster()
        seen["public"] = await pulumi.Output.all(acme.endpoint, acme.nodes).future()
        seen["secret"] = [await each.is_secret() for each in (acme.kubeconfig, acme.talosconfig)]
        seen["exported"] = await acme.stack_outputs()["nodes"].future()
        seen["known"] = await acme.kubeconfig.is_known()

    stack.preview(declare)
    node = {"pool": "cp", "address": proxmox.address(1, 3), "details": {"vmid": 101003, "host": "pve1"}}
    assert seen["public"] == [f"https://{proxmox.address(1, 2)}:6443", {"acme-cp-1": node}]
    assert seen["exported"] == {"acme-cp-1": {"pool": "cp", "address": node["address"], **node["details"]}}
    assert (seen["secret"], seen["known"]) == ([True, True], False)


def test_the_cluster_that_is_named_after_its_stack_has_the_released_names(proxmox, stack, cluster):
    proxmox.enable_controllers()
    proxmox.write_tenant("acme", id=1, pools={"general": {}})
    stack.preview(lambda: cluster(spec=None), name="acme")
    urns = (urn.split("::")[2:] for urn in RELEASED_NAMES.read_text().split())
    released = {(types.rpartition("$")[2], name) for types, name in urns}
    by_the_engine = {("pulumi:providers:tenantry", "default_1_0_0"), ("pulumi:pulumi:Stack", "tenantry-acme")}
    assert {(each.typ, each.name) for each in stack.resources} == released - by_the_engine | {
        ("pulumi:providers:kubernetes", "cluster")
    }


def test_two_clusters_in_one_stack_share_no_name_and_no_free_memory(proxmox, stack, cluster):
    proxmox.enable_controllers()
    notes = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "notes"}}
    large = {
        "site": "dc1",
        "controlPlane": {"memory": "200Gi"},
        "addOns": {"notes": {"manifests": [notes]}},
        "access": {"admins": ["ada"]},
        "extensions": ["siderolabs/iscsi-tools"],
    }
    stack.preview(lambda: [cluster(name, large | {"id": number}) for number, name in enumerate("ab", 1)])
    assert {each.name for each in stack.resources if not each.name.startswith(("a/", "b/"))} == {"a", "b"}
    assert sorted(vm["nodeName"] for vm in stack.inputs_of("VmLegacy")) == ["pve1", "pve2"]
    assert {release["name"] for release in stack.inputs_of("Release")} >= {"ccm", "notes"}


def test_models_give_the_same_resources_as_files(proxmox, stack, cluster):
    def declared(**arguments):
        stack.resources.clear()
        stack.preview(lambda: cluster(**arguments))
        return {
            (each.typ, each.name): json.dumps(each.inputs, sort_keys=True, default=lambda _: "unknown")
            for each in stack.resources
            if not each.typ.endswith(":InlineSettings")
        }

    spec = ACME | {"pools": {"web": {"memory": "8Gi"}}, "kubernetes": "1.33.4"}
    with proxmox.editing() as fleet:
        fleet["readyTimeout"] = "7m"
        fleet["sites"]["dc1"]["caFile"] = str(proxmox.fleet / "pve-root-ca.pem")
    proxmox.write_tenant("acme", **spec)
    from_files = declared(spec=None)
    content = yaml.safe_load((proxmox.fleet / "fleet.yaml").read_text())
    assert declared(fleet=content, spec=spec) == from_files
    assert (
        declared(fleet=FleetFile.model_validate(content), spec=TenantFile.model_validate(spec)) == from_files
    )
    assert stack.inputs_of("Rollout")[0]["timeout"] == 420


def test_it_reads_none_of_the_programs_variables(proxmox, stack, cluster):
    proxmox.setenv(
        TENANTRY_FLEET="/nowhere",
        TENANTRY_RESTORE="a.backup",
        TENANTRY_TIMEOUT="1s",
        TENANTRY_PLACEMENT='{"acme-cp-1": "pve3"}',
    )
    stack.preview(lambda: cluster(ready_timeout="90s"))
    (rollout,), (vm,) = stack.inputs_of("Rollout"), stack.inputs_of("VmLegacy")
    assert (rollout["restore_from"], rollout["timeout"], vm["nodeName"]) == ("", 90, "pve1")


def test_the_link_is_written_only_for_a_chart_whose_path_is_stored(proxmox, stack, cluster):
    stack.preview(cluster)
    assert list(Path().iterdir()) == []
    proxmox.enable_controllers()
    stack.preview(lambda: cluster(spec=ACME | {"access": {"admins": ["ada"]}}))
    charts = {release["chart"] for release in stack.inputs_of("Release")}
    assert charts == {
        "./.tenantry/components/charts/manifests",
        *(
            f"./.tenantry/components/sites/proxmox/charts/{name}"
            for name in ("ccm-access", "controller", "csi-node")
        ),
    }
    assert all(Path(chart, "Chart.yaml").is_file() for chart in charts)


def test_only_a_cluster_that_is_not_made_from_the_files_says_so_in_its_stack(proxmox, stack, cluster):
    proxmox.write_tenant("acme", id=1)
    stack.preview(lambda: cluster(spec=None))
    assert stack.inputs_of("InlineSettings") == []
    stack.preview(cluster)
    assert stack.inputs_of("InlineSettings") == [{}]


def test_protection_covers_the_data_but_not_what_routine_changes_replace(
    proxmox, stack, cluster, monkeypatch
):
    protected, register = {}, pulumi.resource.register_resource

    def recording(resource, type_token, *rest):
        protected[type_token.rpartition(":")[2]] = resource._protect
        register(resource, type_token, *rest)

    monkeypatch.setattr(pulumi.resource, "register_resource", recording)
    proxmox.enable_controllers()
    stack.preview(lambda: cluster(opts=pulumi.ResourceOptions(protect=True)))
    assert [protected[name] for name in ("Secrets", "VmLegacy", "Storage", "Pool")] == [True] * 4
    assert [protected[name] for name in ("File", "Token", "Acl")] == [False] * 3


def test_what_depends_on_the_cluster_is_made_only_after_it_is_ready(proxmox, stack, cluster, monkeypatch):
    async def gate():
        # Everything that does not wait for the gate gets its chance first.
        while not stack.inputs_of("Talosconfig") or not stack.inputs_of("Rollout"):
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.2)
        assert stack.inputs_of("App") == []
        return []

    def declare():
        pulumi.CustomResource("shop:index:App", "app", opts=pulumi.ResourceOptions(depends_on=[cluster()]))

    monkeypatch.setattr(planned_cluster, "await_readiness", lambda *_: pulumi.Output.from_input(gate()))
    stack.preview(declare)
    assert stack.inputs_of("App") == [{}]


def test_options_reach_the_component(stack, cluster):
    urns = []

    def declare():
        team = pulumi.ComponentResource("shop:index:Team", "team")
        return cluster(opts=pulumi.ResourceOptions(parent=team)).urn.apply(urns.append)

    stack.preview(declare)
    assert urns[0].endswith("shop:index:Team$tenantry:index:TenantCluster::acme")


PASSWORD_PATCH = {
    "patches": [{"machine": {"registries": {"config": {"a": {"auth": {"password": "hunter2"}}}}}}]
}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"name": "Acme"}, "'Acme' is not a name of up to 22"),
        ({"fleet": "nowhere"}, "There is no nowhere/fleet.yaml. Set `fleet`"),
        ({"spec": None}, "has no file tenants/acme.yaml. Add it, or give `spec`"),
        ({"spec": ACME | {"poolz": {}}}, "<spec of acme>:1: poolz: unknown key; did you mean 'pools'?"),
        ({"spec": ACME | {"id": object()}}, "`spec.id` is of type object"),
        ({"spec": "acme.yaml"}, "`spec` is of type str"),
        ({"spec": ACME | PASSWORD_PATCH}, "a secret is never written here"),
        ({"spec": TenantFile.model_validate(ACME | PASSWORD_PATCH)}, "a secret is never written here"),
        ({"spec": ACME | {"controlPlane": {"memory": "999Gi"}}}, "no host can take acme-cp-1"),
        ({"ready_timeout": "soon"}, "is not a time with a unit"),
    ],
)
def test_wrong_arguments_are_refused_without_a_traceback_before_any_resource(
    stack, cluster, arguments, words
):
    with pytest.raises(pulumi.RunError) as refusal:
        stack.preview(lambda: cluster(**arguments))
    assert (words in str(refusal.value), stack.resources) == (True, [])


@pytest.mark.parametrize(
    ("second", "words"),
    [("acme", "declares tenant acme twice"), ("copy", "would be shared with <spec of acme>")],
)
def test_a_second_cluster_with_the_same_name_or_id_is_refused(stack, cluster, second, words):
    def declare():
        cluster()
        with pytest.raises(pulumi.RunError, match=words):
            cluster(second)

    stack.preview(declare)
    assert len(stack.inputs_of("VmLegacy")) == 1


def test_arguments_that_are_a_plain_mapping_are_refused_with_what_to_write(stack):
    with pytest.raises(pulumi.RunError, match=r"of type dict. Give TenantClusterArgs"):
        stack.preview(lambda: TenantCluster("acme", {"fleet": "stacks"}))


def test_a_file_that_the_spec_overrides_is_warned_of(proxmox, stack, cluster):
    proxmox.write_tenant("acme", id=1, pools={"web": {}})
    stack.preview(cluster)
    assert [each for each in stack.warnings if "acme.yaml is ignored" in each]
    assert len(stack.inputs_of("VmLegacy")) == 1


def test_an_environment_for_another_site_is_refused_with_a_command_that_works(proxmox, stack, cluster):
    proxmox.setenv(PROXMOX_VE_ENDPOINT="https://127.0.0.1:1")
    with pytest.raises(pulumi.RunError, match="not set for site dc1") as refusal:
        stack.preview(cluster)
    command = shlex.split(re.search(r"\$\(tenantry (.*)\)", str(refusal.value))[1])
    exports = proxmox.tenantry(*command, env={"TENANTRY_FLEET": "/nowhere"}).stdout
    assert f"PROXMOX_VE_ENDPOINT={proxmox.endpoint}" in exports
    only_tools = proxmox.tenantry("env", "--tools", "--fleet=/nowhere").stdout
    assert ("PULUMI_HOME=" in only_tools, "PROXMOX" in only_tools) == (True, False)


@pytest.mark.parametrize(
    ("config", "ignored"),
    [
        ({"pulumi:tags": "{}"}, None),
        ({"tenantry:workers": "3", "proxmoxve:apiToken": "hunter2"}, "proxmoxve:apiToken, tenantry:workers."),
    ],
)
def test_the_program_warns_of_the_stack_configuration_that_it_ignores(proxmox, stack, config, ignored):
    proxmox.write_tenant("acme", id=1)
    proxmox.setenv(PULUMI_CONFIG=json.dumps(config))
    stack.preview(program.load, name="acme")
    assert [ignored in each and "hunter2" not in each for each in stack.warnings] == (
        [True] if ignored else []
    )
