"""A hosted etcd keeps its data while its members change, and gets them back from a backup."""

import base64
import shutil

import pytest

from tests.support.chaos import SMALL
from tests.support.hosted import WITHOUT_CONTROLLERS, HostedTenant, keep_note, kept_note, polling
from tests.support.site import eventually, manifest, started

pytestmark = pytest.mark.long

ETCD = "--selector=app.kubernetes.io/name=etcd"


@pytest.fixture
def acme(site):
    return HostedTenant(site)


def claims(acme):
    """Returns the uid of each, by name."""
    found = acme.site.management.get("persistentvolumeclaims", "--namespace", acme.namespace)
    return {each["metadata"]["name"]: each["metadata"]["uid"] for each in found}


def lose_volumes(acme, *members):
    acme.in_management("delete", "pvc", *(f"data-{each}" for each in members), "--wait=false")
    acme.in_management("delete", "pod", *members)


def ready_members(acme):
    return sum(
        {"type": "Ready", "status": "True"}.items() <= condition.items()
        for pod in acme.pods("etcd").values()
        for condition in pod["status"].get("conditions", ())
    )


def lose_the_state(site):
    shutil.rmtree(site.root / "run/state/.pulumi/stacks")


@pytest.mark.minutes(8)
def test_etcd_grows_heals_gets_larger_volumes_and_shrinks_with_its_data(site, acme):
    def host(replicas):
        acme.host(replicas=replicas, workers=0, **WITHOUT_CONTROLLERS)

    host(1)
    acme.tenantry("up")
    keep_note(cluster := acme.cluster(), "from one member")
    first = acme.pods("etcd").keys()

    host(3)
    assert "etcd grows to 3 members" in acme.tenantry("preview").stdout
    acme.kill("update", "promoting etcd-")
    acme.tenantry("up", "--timeout=10m")
    assert (ready_members(acme), first < acme.pods("etcd").keys()) == (3, True)

    lose_volumes(acme, "etcd-0")
    eventually(lambda: ready_members(acme) == 3)
    acme.in_management("delete", "pods", ETCD)
    assert kept_note(cluster) == "from one member"

    before = claims(acme)
    with site.editing() as fleet:
        fleet["management"]["hosting"]["volumeSize"] = "9Gi"
    eventually(lambda: ready_members(acme) == 3)
    with polling(cluster) as outcomes:
        acme.tenantry("up", "--timeout=10m")
    assert set(outcomes) == {"ok"}
    assert not {*claims(acme).values()} & {*before.values()}

    host(1)
    assert "! etcd shrinks to one member" in acme.tenantry("preview").stdout
    acme.kill("update", "taking out etcd-")
    acme.tenantry("up", "--timeout=10m")
    assert (claims(acme).keys(), kept_note(cluster)) == ({"data-etcd-0"}, "from one member")
    assert site.changes("preview", "--refresh") == []

    acme.in_management("rollout", "restart", "statefulset/etcd")
    eventually(lambda: "! etcd restarts, which stops the API" in acme.tenantry("preview").stdout)
    acme.tenantry("up", "--force")
    assert site.changes("preview", "--refresh") == []


@pytest.mark.minutes(8)
def test_a_restore_works_in_place_and_after_the_loss_of_volumes_namespace_and_state(site, acme):
    def restore(*options):
        acme.tenantry("restore", "--yes", *options)
        assert kept_note(acme.cluster()) == "backed up"
        assert site.changes("preview", "--refresh") == []

    acme.host()
    acme.tenantry("up")
    keep_note(cluster := acme.cluster(), "backed up")
    backup = acme.tenantry("backup").stdout.split("/")[-1].strip()
    address, volumes, servers = acme.address(), claims(acme), acme.pods("api-server").keys()

    keep_note(cluster, "later")
    assert "etcd-0 is healthy, so nothing was changed" in acme.tenantry("restore", "--yes", expect=1).stderr
    assert claims(acme) == volumes
    with site.running("restore", "acme", "--yes", "--force") as killed:
        killed.says("starting etcd from")
        killed.kill()
    assert f"tenantry restore acme --from {backup}" in acme.tenantry("up", expect=1).stderr
    restore()
    assert not acme.pods("api-server").keys() & servers

    lose_volumes(acme, "etcd-0")
    assert "a restore is needed" in acme.tenantry("up", "--force", expect=1).stderr
    assert "a restore is needed" in acme.tenantry("backup", expect=1).stderr
    restore()

    site.management.kubectl("delete", "namespace", acme.namespace)
    restore()

    keep_note(cluster, "later")
    lose_the_state(site)
    assert "tenantry recover acme" in acme.tenantry("restore", "--yes", expect=1).stderr
    assert kept_note(cluster) == "later"
    restore("--force")
    assert acme.address() == address
    acme.assert_whole(["general-1"])


@pytest.mark.minutes(5)
def test_an_edit_that_is_killed_inside_helm_is_reverted_or_finished(site, acme):
    def host(ttl):
        patches = [{"cluster": {"apiServer": {"extraArgs": {"event-ttl": ttl}}}}]
        acme.host(workers=0, patches=patches, **WITHOUT_CONTROLLERS)

    def helm_has_begun():
        return acme.in_management(
            "get", "secrets", "--selector=status=pending-upgrade", "--output=name"
        ).stdout

    host("1h")
    acme.tenantry("up")
    for wanted in ("1h", "2h"):
        host("2h")
        with site.running("up", "acme") as killed:
            killed.says("updating Release control-plane")
            # Helm may be too quick to be seen at work, and the next run must then do as well.
            any(helm_has_begun() for _ in range(10))
            killed.kill()
        host(wanted)
        acme.tenantry("up", "--force")
        assert (
            f"--event-ttl={wanted}" in acme.in_management("get", "deploy/api-server", "--output=json").stdout
        )
        assert site.changes("preview", "--refresh") == []


@pytest.mark.minutes(5)
def test_three_members_that_have_lost_two_volumes_wait_for_a_restore(site, acme):
    acme.host(replicas=3, workers=0, **WITHOUT_CONTROLLERS)
    acme.tenantry("up", "--timeout=10m")
    keep_note(cluster := acme.cluster(), "backed up")
    acme.tenantry("backup")
    keep_note(cluster, "later")

    # A member can take seconds to stop, in which the other would find a quorum and join again.
    with site.fault(container="etcd"):
        eventually(lambda: ready_members(acme) == 0)
        lose_volumes(acme, "etcd-1", "etcd-2")
    assert "a restore is needed" in acme.tenantry("up", "--force", "--timeout=30s", expect=1).stderr
    acme.tenantry("restore", "--yes", "--timeout=10m")

    assert (ready_members(acme), kept_note(cluster)) == (3, "backed up")


@pytest.mark.minutes(5)
def test_a_tenant_is_restored_in_another_management_cluster_after_the_loss_of_its_own(site, acme, tmp_path):
    acme.host()
    acme.tenantry("up")
    keep_note(acme.cluster(), "backed up")
    acme.tenantry("backup")
    former_address = acme.address()

    with started(tmp_path / "other") as other, site.fault(machine=site.address(0, 10)):
        site.env["MANAGEMENT_KUBECONFIG"] = other.env["MANAGEMENT_KUBECONFIG"]
        site.management = other.management
        assert "tenantry restore acme" in acme.tenantry("up", expect=1).stderr

        # This load balancer has other addresses.
        failure = acme.tenantry("restore", "--yes", "--timeout=30s", expect=1).stderr
        assert f"must have {former_address}" in failure
        acme.tenantry("destroy", "--yes")
        acme.tenantry("restore", "--yes")

        assert kept_note(acme.cluster()) == "backed up"
        acme.assert_whole(["general-1"])
        acme.finish_destroy()


@pytest.mark.minutes(6)
def test_a_backup_moves_a_tenant_from_machines_to_hosted_and_back(site, acme):
    def move(edit, nodes):
        acme.tenantry("backup")
        acme.tenantry("destroy", "--yes")
        edit()
        acme.tenantry("restore", "--yes")
        acme.assert_whole(nodes)
        return acme.cluster()

    def keep_secret(name):
        cluster.apply({**manifest("Secret", name, None), "stringData": {"text": f"written on {name}"}})

    def secrets():
        found = cluster.get("secrets", "--field-selector=type=Opaque")
        return sorted(base64.b64decode(each["data"]["text"]).decode() for each in found)

    acme.write(SMALL)
    acme.tenantry("up")
    cluster = acme.cluster()
    keep_secret("machines")

    cluster = move(acme.host, ["general-1"])
    assert secrets() == ["written on machines"]
    keep_secret("pods")

    cluster = move(lambda: acme.write(SMALL), ["cp-1", "general-1"])
    assert secrets() == ["written on machines", "written on pods"]
    assert "konnectivity" not in cluster.kubectl("get", "daemonsets", "--all-namespaces").stdout
