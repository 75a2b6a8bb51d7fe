"""Pending pods grow a pool, by way of the simulated autoscaler and a running controller."""

import json
import socket

import pytest

from tests.support.autoscaling import (
    QUICK,
    await_pool,
    events_of,
    pods_for,
    running_on,
    scaled_pool,
    serving_autoscalers,
)
from tests.support.controller import Remote, running
from tests.support.kinds import KINDS
from tests.support.site import eventually, failed

WORKERS = ["acme-web-1", "acme-web-2", "acme-web-3"]


def push(site, replica):
    commit = site.remote.push()
    assert replica.webhook() == 202
    replica.wait_for("fleet", commit=commit)
    return commit


def relabel(site, replica, value):
    with site.editing("tenants/acme.yaml") as fields:
        fields["controlPlane"] = {"labels": {"example.com/edit": value}}
    return push(site, replica)


def has_label(cluster, value):
    return cluster.nodes()["acme-cp-1"]["metadata"]["labels"].get("example.com/edit") == value


@pytest.mark.long
@pytest.mark.minutes(3)
def test_a_pool_goes_from_none_to_three_and_back_while_commits_change_the_tenant(site):
    with site.editing() as fleet:
        fleet["runner"] = {"intervals": {"git": "1h", "sweep": "1h"}}
    site.remote = Remote(site)
    with serving_autoscalers(site, **QUICK) as replica:
        pools = {"web": scaled_pool("web", 5), "huge": scaled_pool("huge", 1, memory="900Gi")}
        site.write_tenant("acme", id=1, csi=False, pools=pools)
        replica.wait_until("acme", state="Ready", commit=push(site, replica))
        cluster = site.cluster("acme")
        first = cluster.nodes()["acme-cp-1"]["metadata"]["uid"]
        it_grows_from_none(site, replica, cluster)
        it_loses_the_very_node_that_is_empty(site, replica, cluster)
        it_shrinks_to_none(site, replica, cluster)
        assert cluster.nodes()["acme-cp-1"]["metadata"]["uid"] == first
        assert [each["size"] for each in replica.events("order")] == [3, 2, 1, 0]
        assert len(machines_made(site)) == 1 + len(WORKERS)
        a_full_site_reaches_the_autoscaler_and_status(site, replica, cluster)


def machines_made(site):
    return [each for each in site.requests() if each["method"] == "POST" and each["path"].endswith("/qemu")]


def it_grows_from_none(site, replica, cluster):
    await_pool(cluster, "web")
    runs = len(replica.runs())
    cluster.apply(pods_for("web", 3))
    eventually(lambda: len(replica.runs()) > runs)
    commit = relabel(site, replica, "growing")
    eventually(lambda: running_on(cluster, "web") == WORKERS)
    replica.wait_until("acme", state="Ready", commit=commit)
    assert sorted(site.vms("acme")) == sorted(cluster.nodes()) == ["acme-cp-1", *WORKERS]
    assert has_label(cluster, "growing")
    eventually(lambda: await_pool(cluster, "web")["health"]["nodeCounts"]["unregistered"] == 0)


def it_loses_the_very_node_that_is_empty(site, replica, cluster):
    selector = "--field-selector=spec.nodeName=acme-web-2"
    (pod,) = cluster.get("pods", "--selector=app=web", selector)
    cluster.kubectl(
        "annotate", "pod", pod["metadata"]["name"], "controller.kubernetes.io/pod-deletion-cost=-1"
    )
    cluster.apply(pods_for("web", 2))
    left = ["acme-cp-1", "acme-web-1", "acme-web-3"]
    eventually(lambda: sorted(site.vms("acme")) == left)
    replica.wait_until("acme", state="Ready", nodes=left)
    assert running_on(cluster, "web") == left[1:]
    assert site.changes("preview", "acme") == []


def it_shrinks_to_none(site, replica, cluster):
    cluster.apply(pods_for("web", 0))
    replica.wait_for("order", size=0)
    commit = relabel(site, replica, "shrinking")
    replica.wait_until("acme", state="Ready", commit=commit, nodes=["acme-cp-1"])
    assert list(site.vms("acme")) == list(cluster.nodes()) == ["acme-cp-1"]
    assert has_label(cluster, "shrinking")


def a_full_site_reaches_the_autoscaler_and_status(site, replica, cluster):
    cluster.apply(pods_for("huge", 1))
    told = eventually(lambda: dict(events_of(cluster)).get("ScaleUpFailed"))
    assert "OutOfResource.NO_ROOM" in told and "900" not in told
    replica.wait_for("order", pool="huge", size=0)
    eventually(lambda: await_pool(cluster, "huge")["scaleUp"]["status"] == "Backoff")
    eventually(lambda: "Scaled" in [each["type"] for each in replica.tenant("acme")["conditions"]])
    replica.wait_until("acme", state="Ready")
    status = site.tenantry("status", "acme", expect=None).stdout
    assert "acme-huge-1" in status and "900" in status
    assert list(site.vms("acme")) == ["acme-cp-1"]


@pytest.fixture(params=["hetzner", "cloudstack", "openstack", "kubevirt"])
def kind(request):
    return KINDS[request.param](request.getfixturevalue(KINDS[request.param].fixture))


@pytest.mark.long
@pytest.mark.minutes(3)
def test_a_pool_grows_and_shrinks_on_each_further_kind(kind):
    """KubeVirt's tenant is hosted, and has no node at all at first."""
    site = kind.site
    site.remote = Remote(site)
    with serving_autoscalers(site, **QUICK) as replica:
        pool = scaled_pool("web", 2, cpu=2, taints=["example.com/pool=web:NoSchedule"])
        site.write_tenant("acme", id=1, csi=False, pools={"web": pool})
        replica.wait_until("acme", state="Ready", commit=push(site, replica))
        cluster, others = site.cluster("acme"), {*kind.machines()}
        cluster.apply(pods_for("web", 2))
        eventually(lambda: running_on(cluster, "web") == WORKERS[:2])
        eventually(lambda: await_pool(cluster, "web")["scaleUp"]["status"] == "NoActivity")
        assert await_pool(cluster, "web")["health"]["nodeCounts"]["unregistered"] == 0
        cluster.apply(pods_for("web", 1))
        replica.wait_for("order", size=1)
        (kept,) = running_on(cluster, "web")
        replica.wait_until("acme", state="Ready", nodes=sorted({*others, kept}))
        assert {*kind.machines()} == {*cluster.nodes()} == {*others, kept}


@pytest.mark.long
@pytest.mark.minutes(5)
def test_the_release_lives_with_its_tenant(site):
    with site.editing() as fleet:
        fleet["management"]["autoscaler"] = {"address": f"127.0.0.1:{(port := free_port())}", **QUICK}
    site.write_tenant("acme", id=1, csi=False, pools={"web": scaled_pool("web", 1)})
    site.tenantry("up")
    first = secret_of(site)
    assert site.changes("up", "--refresh") == []
    eventually(lambda: "--listen-autoscalers" in failed(site.findings("doctor", "acme")).get("no-answer", ""))
    assert failed(site.findings("audit", "acme")) == {}
    rights = site.cluster("acme").kubectl("auth", "can-i", "--list", "--as=tenantry:autoscaler").stdout
    assert "pods/eviction" in rights and "secrets" not in rights

    site.tenantry("backup", "acme")
    for path in (site.root / "run/state/.pulumi/stacks/tenantry").glob("acme.json*"):
        path.unlink()
    assert json.loads(site.tenantry("recover", "acme", "--json").stdout)["tenants"][0]["warnings"] == []
    assert site.changes("preview") == []

    site.management.kubectl("delete", "deployment", "autoscaler", "-n=tenantry-acme")
    assert "tenantry-acme/autoscaler" in site.tenantry("status", "acme", expect=None).stdout
    site.tenantry("up", "--refresh")
    assert secret_of(site) == first

    site.tenantry("restore", "acme", "--force", "--yes")
    assert site.changes("preview") == []

    site.tenantry("rotate", "acme", "--ca", "--yes")
    assert {name for name, each in secret_of(site).items() if each == first[name]} == {"config.json"}
    a_standby_takes_the_order_and_the_holder_runs_it(site, port)

    site.tenantry("destroy", "acme", "--yes")
    assert "tenantry-acme" not in site.management.kubectl("get", "namespaces").stdout


def a_standby_takes_the_order_and_the_holder_runs_it(site, port):
    site.remote, cluster = Remote(site), site.cluster("acme")
    with running(site.root / "holder", site.env) as holder:
        holder.wait_for("lease-taken")
        assert "--listen-autoscalers" in holder.wait_for("autoscalers", level="warning")[0]["message"]
        with running(site.root / "standby", site.env, f"--listen-autoscalers=127.0.0.1:{port}") as standby:
            cluster.apply(pods_for("web", 1))
            holder.wait_until("acme", state="Ready", nodes=["acme-cp-1", "acme-web-1"])
            assert (len(standby.events("order")), standby.runs()) == (1, [])


def secret_of(site):
    return site.management.get("secret", "autoscaler", "-n=tenantry-acme")["data"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
