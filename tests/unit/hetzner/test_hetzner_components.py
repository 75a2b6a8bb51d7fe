"""What a Hetzner tenant declares on its site, under Pulumi's mocks."""

import asyncio

import pulumi
import pytest

from tenantry.components import checks
from tenantry.components.component import RootComponent
from tenantry.components.site import SiteComponentsArgs
from tenantry.sites import kind_named
from tests.support import hetzner_fleets as hetzner

KIND = kind_named("hetzner")
MODELS = {each.type_token: each for each in KIND.provider_resources()}
FIELDS = {
    "pools": {"web": {"location": "hil"}},
    "listeners": {"public": {"ports": [{"port": 443, "pools": ["web"]}]}},
}


class Mocks(pulumi.runtime.Mocks):
    def __init__(self):
        self.made = {}

    def new_resource(self, args):
        if args.typ in MODELS:
            # A secret arrives wrapped, so a config that was not one would fail here.
            inputs = {**args.inputs, "user_data": args.inputs.get("user_data", {}).get("value")}
            self.made[args.name] = MODELS[args.typ].model_validate(inputs)
            assert args.inputs.keys() <= MODELS[args.typ].model_fields.keys()
        return args.name, {**args.inputs, "address": f"address of {args.name}"}

    def call(self, args):
        raise AssertionError("the program calls no provider function")


@pytest.fixture
def declare(tmp_path, monkeypatch):
    """Returns each resource as its provider gets it, and the names of those that it is told to wait for."""
    asyncio.set_event_loop(asyncio.new_event_loop())
    register = pulumi.resource.register_resource

    def declare(plan):
        mocks, after = Mocks(), {}

        def recording(resource, kind, name, custom, remote, new_dependency, properties, options, *rest):
            after[name] = {each.pulumi_resource_name for each in options.depends_on or ()}
            register(resource, kind, name, custom, remote, new_dependency, properties, options, *rest)

        def program():
            root = RootComponent("tenantry:index:TenantCluster", "acme", None)
            site = KIND.declare(plan, SiteComponentsArgs(root, [], pulumi.Output.from_input(hetzner.CA), 7))
            with checks.skipped():
                site.declare_machines(lambda node: pulumi.Output.secret(f"config of {node}"))

        monkeypatch.setattr(pulumi.resource, "register_resource", recording)
        pulumi.runtime.set_mocks(mocks, stack="acme", preview=False)
        pulumi.runtime.test(program)()
        return mocks.made, after

    return declare


def test_each_object_has_its_pulumi_name_and_is_deleted_before_what_it_uses(tmp_path, declare):
    made, after = declare(hetzner.plan(hetzner.tenant(tmp_path, **FIELDS)))
    assert [each.name for each in made.values()] == [*made]
    assert len(made) == 10
    assert [name for name in made if "tenantry" not in after[name]] == ["tenantry"]
    assert after["acme-web-1"] == {"tenantry", "acme-nodes", "acme-web-1-hil", "acme-web-spread-1"}


def test_the_run_supplies_the_mark_and_the_load_balancers_addresses(tmp_path, declare):
    made, _ = declare(hetzner.plan(hetzner.tenant(tmp_path, **FIELDS)))
    assert (made["tenantry"].mark["tenantry/ca"], made["tenantry"].serial) == (hetzner.CA, 7)
    assert made["acme-cp-1"].labels == {"tenantry/pool": "cp", "tenantry/ca": hetzner.CA}
    assert made["acme-nodes"].rules[-1].networks == ["address of acme-listener-public/32"]


def test_only_a_new_server_gets_a_config_and_nothing_else_differs_in_the_second_run(tmp_path, declare):
    acme = hetzner.tenant(tmp_path, **FIELDS)
    plan = hetzner.plan(acme)
    (first, _), (second, _) = declare(plan), declare(hetzner.plan(acme, hetzner.applied(plan)))
    configs = [each["acme-cp-1"].user_data.get_secret_value() for each in (first, second)]
    assert configs == ["config of acme-cp-1", ""]
    for name, resource in first.items():
        advisory = set(resource.advisory)
        assert resource.model_dump(exclude=advisory) == second[name].model_dump(exclude=advisory)
