"""The externalgrpc service, called over mutual TLS by the sandbox's client, which shares no code with it."""

import asyncio
import threading
from dataclasses import replace

import pytest

from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.scaling.record import PoolNodes
from tenantry.sandbox.workloads.autoscaler.provider import Group, Instance, ProviderError
from tests.support.autoscaled_fleet import SHAPE, issued


def node(name, provider_id, labels=SHAPE.labels):
    return {"metadata": {"name": name, "labels": labels}, "spec": {"providerID": provider_id}}


def refusal(call):
    with pytest.raises(ProviderError) as raised:
        asyncio.run(call)
    return str(raised.value)


def test_each_tenant_sees_and_scales_only_its_own_pools(fleet, dial):
    acme, beta = dial("acme"), dial("beta")
    assert asyncio.run(acme.groups()) == [Group("web", 0, 4)]
    assert asyncio.run(beta.groups()) == [Group("db", 1, 2)]
    assert asyncio.run(acme.group_of(node("beta-db-1", "id"))) is None
    assert "NOT_FOUND" in refusal(acme.increase("db", 1))
    assert "has no node beta-db-1" in refusal(acme.delete("web", [node("beta-db-1", "id")]))
    assert fleet.pools["beta"].entry == PoolNodes(nodes=("beta-db-1",))


def test_only_the_certificate_in_the_tenants_secret_is_let_in(fleet, dial):
    fleet.pools["lapsed"], fleet.secrets["lapsed"] = fleet.pools["acme"], issued("lapsed", days=-1)
    fleet.pools["plain"] = fleet.pools["acme"]
    for caller in (
        dial("acme", fleet.secrets["beta"]),
        dial("acme", issued("acme")),
        dial("lapsed"),
        dial("plain", issued("plain")),
        dial("stranger", issued("stranger")),
    ):
        assert "UNAVAILABLE" in refusal(caller.groups())
    assert set(fleet.reads) == {"secret"}
    assert asyncio.run(dial("acme").groups())


@pytest.mark.parametrize("successor", [{}, issued("acme")], ids=["destroyed", "renewed"])
def test_an_open_connection_does_not_outlast_its_certificate(fleet, dial, successor):
    ordering, reading = dial("acme"), dial("beta")
    asyncio.run(ordering.refresh())
    asyncio.run(reading.refresh())
    fleet.secrets = {"acme": successor}
    assert "UNAUTHENTICATED" in refusal(ordering.increase("web", 1))
    assert fleet.pools["acme"].entry == PoolNodes()
    fleet.now += 30
    assert "UNAUTHENTICATED" in refusal(reading.groups())


def test_a_renewed_pair_is_served_without_a_restart(fleet, dial):
    asyncio.run(dial().refresh())
    fleet.secrets["acme"], fleet.now = issued("acme"), 1
    assert asyncio.run(dial().groups())


def test_a_loop_reads_only_the_node_record(fleet, dial):
    async def loop():
        await acme.refresh()
        await acme.groups()
        await acme.group_of(node("acme-cp-1", "id"))
        await acme.require_default_options("web")
        await acme.template("web", 36)
        return await acme.target_size("web")

    acme = dial()
    assert asyncio.run(loop()) == 0
    fleet.reads.clear()
    fleet.has(nodes=("acme-web-1",))
    fleet.now += 10
    assert asyncio.run(loop()) == 1
    assert fleet.reads == ["node record"]


@pytest.mark.parametrize("minor", [34, 35])
def test_the_template_has_what_a_new_node_would(dial, minor):
    template = asyncio.run(dial().template("web", minor))
    assert {"tier": "web", "kubernetes.io/os": "linux"}.items() <= template["metadata"]["labels"].items()
    assert template["spec"]["taints"] == SHAPE.taints
    assert template["status"] == {
        "capacity": {"cpu": "2000m", "memory": "4096Mi", "ephemeral-storage": "20480Mi", "pods": "110"},
        "allocatable": {"cpu": "1950m", "memory": "3366Mi", "ephemeral-storage": "14796Mi", "pods": "110"},
    }


def test_a_pool_grows_within_its_bounds_and_shows_it_at_once(fleet, dial):
    acme = dial()
    asyncio.run(acme.increase("web", 3))
    assert asyncio.run(acme.target_size("web")) == 3
    assert "its `max` is 4" in refusal(acme.increase("web", 2))
    assert "cannot grow by -1" in refusal(acme.increase("web", -1))
    assert "its `min` is 1" in refusal(dial("beta").delete("db", [node("beta-db-1", "id")]))


def test_instances_have_their_nodes_ids_or_one_that_names_them(fleet, dial):
    fleet.has(nodes=("acme-web-1", "acme-web-2"), leaving=("acme-web-3",), refused=("acme-web-4",))
    fleet.ids = {"acme-web-1": "proxmox://dc1/1", "acme-web-3": "proxmox://dc1/3"}
    acme = dial()
    _, coming, _, refused = instances = asyncio.run(acme.instances("web"))
    assert instances == [
        Instance("proxmox://dc1/1", 1),
        Instance("tenantry://acme-web-2", 2),
        Instance("proxmox://dc1/3", 3),
        Instance(
            "tenantry://acme-web-4",
            2,
            "OutOfResource.NO_ROOM",
            "The site has no room for another node of this pool. Its operator can see why.",
        ),
    ]
    assert asyncio.run(acme.group_of(coming.as_node())) == Group("web", 0, 3)
    assert asyncio.run(acme.group_of(node("acme-web-3", "proxmox://dc1/3"))) is None
    asyncio.run(acme.delete("web", [coming.as_node(), refused.as_node()]))
    assert fleet.pools["acme"].entry == PoolNodes(nodes=("acme-web-1",), leaving=("acme-web-2", "acme-web-3"))


def test_a_new_node_is_awaited_until_it_has_its_labels(fleet, dial):
    fleet.pools["acme"] = replace(fleet.pools["acme"], made=["acme-web-1"])
    fleet.has(nodes=("acme-web-1", "acme-web-2"))
    acme = dial()
    assert asyncio.run(acme.group_of(node("acme-web-2", "id", {}))) is None
    assert asyncio.run(acme.group_of(node("acme-web-2", "id")))
    assert asyncio.run(acme.group_of(node("acme-web-1", "id", {})))


def test_the_very_node_leaves_where_all_have_one_provider_id(fleet, dial):
    fleet.has(nodes=("acme-web-1", "acme-web-2", "acme-web-3"))
    fleet.ids = dict.fromkeys(fleet.pools["acme"].entry.nodes, "external-cloudstack://")
    assert [each.id for each in asyncio.run(dial().instances("web"))] == ["external-cloudstack://"] * 3
    asyncio.run(dial().delete("web", [node("acme-web-2", "external-cloudstack://")]))
    assert fleet.pools["acme"].entry.leaving == ("acme-web-2",)


def test_no_node_leaves_for_a_reason_that_has_passed(fleet, dial):
    fleet.has(nodes=("acme-web-1", "acme-web-2"))
    fleet.ids, acme = {"acme-web-2": "hcloud://2"}, dial()
    assert "has joined" in refusal(acme.delete("web", [Instance("tenantry://acme-web-2", 2).as_node()]))
    assert "another machine" in refusal(acme.delete("web", [node("acme-web-2", "hcloud://1")]))
    assert "1 nodes to cancel, not 2" in refusal(acme.decrease_target("web", -2))
    asyncio.run(acme.decrease_target("web", -1))
    assert fleet.pools["acme"].entry.nodes == ("acme-web-2",)


def test_a_machine_whose_node_was_deleted_is_left_to_healing(fleet, dial):
    fleet.has(nodes=("acme-web-1", "acme-web-2"))
    fleet.pools["acme"] = replace(fleet.pools["acme"], made=["acme-web-1"])
    acme = dial()
    unregistered = [each.as_node() for each in asyncio.run(acme.instances("web"))]
    assert "acme-web-1 had joined the cluster" in refusal(acme.delete("web", unregistered))
    assert fleet.pools["acme"].entry == PoolNodes(nodes=("acme-web-1",), leaving=("acme-web-2",))


def test_a_paused_tenants_pool_shows_as_fixed(fleet, dial):
    fleet.has(nodes=("acme-web-1",))
    fleet.paused = True
    assert asyncio.run(dial().groups()) == [Group("web", 1, 1)]


def test_a_cluster_that_cannot_be_read_loses_no_node_and_learns_nothing(fleet, dial, caplog):
    def fail(_):
        raise TemporaryError("https://127.0.0.9:6443 is not ready")

    fleet.has(nodes=("acme-web-1",))
    fleet.before_listing = fail
    told = refusal(dial().delete("web", [node("acme-web-1", "id")]))
    assert "UNAVAILABLE" in told and "127.0.0.9" not in told
    assert "127.0.0.9" in caplog.text
    assert fleet.pools["acme"].entry.nodes == ("acme-web-1",)


def test_a_tenant_whose_api_hangs_takes_one_thread_and_holds_up_no_other(fleet, dial):
    waiting, entered, released = [], threading.Event(), threading.Event()

    def hang(tenant):
        if tenant == "acme":
            waiting.append(tenant)
            entered.set()
            released.wait(60)

    async def both():
        stuck = asyncio.gather(*(acme.instances("web") for _ in range(3)))
        await asyncio.to_thread(entered.wait, 60)
        try:
            assert await beta.instances("db")
            assert waiting == ["acme"]
        finally:
            released.set()
        await stuck

    fleet.has(nodes=("acme-web-1",))
    fleet.before_listing, acme, beta = hang, dial("acme"), dial("beta")
    asyncio.run(both())
