"""What `recover` finds of a tenant whose state is lost."""

import pytest

from tenantry.automation.engine.rebuild.widening import larger_pools, widened
from tenantry.sites.hetzner.adoption import HetznerAdoption
from tenantry.sites.plans import PlanContext
from tests.support.hetzner_tenant import Run

NODE = "acme-general-1"


def adoption_of(site, plan, secrets=None):
    snapshot = site.kind.observe(plan.tenant, to_write=False)
    return HetznerAdoption(plan, snapshot, lambda name: (secrets or {}).get(name, {}))


def test_each_resource_is_found_as_its_create_left_it(hetzner, acme):
    with hetzner.no_writes():
        run = Run(hetzner, "acme")
        adoption = adoption_of(hetzner, run.plan)
        for name, declared in run.resources.items():
            assert adoption.find(declared.type_token, declared.model_dump())
            ignored = {*declared.advisory}
            assert declared.read().model_dump(exclude=ignored) == acme[name].model_dump(exclude=ignored)


def test_a_server_that_never_started_is_left_to_the_next_run(hetzner, held):
    run = Run(hetzner, "acme")
    assert adoption_of(hetzner, run.plan).find(run[NODE].type_token, run[NODE].model_dump()) is None


@pytest.mark.parametrize("wanted", ["cx23", "cx33"])
def test_a_machine_has_the_size_that_it_runs_with(hetzner, acme, wanted):
    with hetzner.editing("tenants/acme.yaml") as tenant:
        tenant["pools"]["general"]["serverType"] = wanted
    plan = hetzner.plan("acme")
    assert adoption_of(hetzner, plan).size_of(plan.servers[-1].machine) == acme.plan.servers[-1].machine.size


def test_a_pool_that_the_file_has_lost_is_planned_as_it_runs(hetzner, acme):
    hetzner.write_tenant("acme", id=1)
    plan = hetzner.plan("acme")
    tenant = widened(plan.tenant, larger_pools(plan.cluster, adoption_of(hetzner, plan)))
    snapshot = hetzner.kind.observe(tenant, to_write=False)
    whole = hetzner.kind.plan(tenant, snapshot, PlanContext(purpose="recover"))
    assert (whole.cluster.leaving, whole.new_machines) == ((), {})
    assert whole.servers[-1].machine.size == acme.plan.servers[-1].machine.size


def test_a_controller_keeps_the_kubeconfig_that_it_runs_with(hetzner, acme):
    hetzner.enable_controllers()
    adoption = adoption_of(hetzner, hetzner.plan("acme"), {"ccm": {"kubeconfig": "in use"}})
    assert adoption.kubeconfig_of("tenantry:ccm") == "in use"
    assert adoption.kubeconfig_of("tenantry:csi") is None
