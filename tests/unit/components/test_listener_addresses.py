"""Where the listeners' component gets its addresses in each sort of run, under Pulumi's mocks."""

import asyncio
from contextlib import nullcontext
from types import SimpleNamespace

import pulumi
import pytest

from tenantry.clients.waiting import TemporaryError
from tenantry.components import checks, listeners
from tenantry.components.component import RootComponent
from tenantry.components.secret_values import SecretValues
from tests.support import fleets

ADDRESS = "10.64.1.160"
DOWN = TemporaryError("the API is down")


class Mocks(pulumi.runtime.Mocks):
    def new_resource(self, args):
        return args.name, args.inputs

    def call(self, args):
        raise AssertionError("the component calls no provider function")


@pytest.fixture
def restored(monkeypatch):
    """The releases whose deleted objects a run has made again."""
    names = []
    monkeypatch.setattr(listeners.preparation, "restore_deleted", lambda _, each: names.append(each.name))
    return names


@pytest.fixture
def address_after(tmp_path, monkeypatch, restored):
    """Runs the component while the cluster gives these answers. None is an address that is unknown."""
    acme = fleets.tenant(
        tmp_path, loadBalancer=True, listeners={"web": {"ports": [{"port": 80, "pools": "cp"}]}}
    )
    plan = fleets.plan(acme).cluster
    monkeypatch.chdir(tmp_path)

    def run(*answers, preview=False, timeout=60, **options):
        remaining, found = iter(answers), []

        def within_range(_):
            if isinstance(answer := next(remaining), Exception):
                raise answer
            return {"web": answer}

        async def program():
            cluster = RootComponent("tenantry:index:TenantCluster", "acme", None)
            cluster.secret_values = SecretValues(plan, [], cluster)
            cluster.inside = lambda parent: pulumi.ResourceOptions(parent=parent)
            cluster.bootstrapped_kubeconfig = pulumi.Output.secret("kubeconfig")
            address = listeners.declare(plan, cluster, [], timeout, cluster, **options).addresses["web"]
            found.append(await address.future() if await address.is_known() else None)
            assert not await address.is_secret()

        api = SimpleNamespace(within_range=within_range)
        monkeypatch.setattr(listeners, "ListenerAddresses", lambda _: nullcontext(api))
        asyncio.set_event_loop(asyncio.new_event_loop())
        pulumi.runtime.settings.set_root_resource(None)
        pulumi.runtime.set_mocks(Mocks(), stack="acme", preview=preview)
        pulumi.runtime.test(program)()
        return found[0]

    return run


def test_an_update_waits_for_the_address(address_after):
    assert address_after(DOWN, "", ADDRESS) == ADDRESS


def test_an_update_names_a_listener_that_gets_none(address_after):
    with pytest.raises(pulumi.RunError, match="listener web has no address"):
        address_after("", timeout=0)


@pytest.mark.parametrize(("answer", "shown"), [(ADDRESS, ADDRESS), ("", None), (DOWN, None)])
def test_a_preview_looks_once(address_after, answer, shown):
    assert address_after(answer, preview=True) == shown


def test_a_run_that_rebuilds_the_state_does_not_wait(address_after):
    with checks.skipped():
        assert (address_after(ADDRESS), address_after("")) == (ADDRESS, "")


def test_a_restore_does_not_wait_for_a_listener_that_its_backup_lacks(address_after):
    assert address_after("", is_restoring=True) == ""


def test_only_an_update_makes_deleted_objects_again(address_after, restored):
    address_after(ADDRESS, preview=True)
    address_after(ADDRESS, is_restoring=True)
    with checks.skipped():
        address_after(ADDRESS)
    assert restored == []
    address_after(ADDRESS)
    assert restored == ["tenantry-listeners"]
