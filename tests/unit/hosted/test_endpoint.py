"""The resource that waits for a hosted control plane's address, against a stand-in load balancer."""

import pytest

from tenantry.clients.hosted.observation import observe
from tenantry.clients.hosted.ownership import ca_in, refuse_strangers_namespace, require_namespace
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.schema.add_ons import merged
from tenantry.provider.hosted import Endpoint
from tests.support.clock import SimulatedClock
from tests.support.json_server import serving
from tests.unit.clients.test_plain_objects import kubeconfig

NAMESPACE = "/api/v1/namespaces/hosted-acme"
SERVICE = f"{NAMESPACE}/services/endpoint"
ETCD = "/apis/apps/v1/namespaces/hosted-acme/statefulsets/etcd"
FIRST, SECOND = "127.0.0.7", "127.0.0.8"


class Management:
    def __init__(self):
        kinds = [
            {"name": f"{each.lower()}s", "kind": each, "namespaced": True}
            for each in ("Service", "Event", "Pod", "PersistentVolumeClaim", "StatefulSet")
        ]
        self.objects = {
            "/api/v1": {"resources": [*kinds, {"name": "namespaces", "kind": "Namespace"}]},
            "/apis/apps/v1": {"resources": kinds},
            NAMESPACE: {"metadata": {"annotations": {"tenantry/ca": "ours"}}},
            SERVICE: {},
        }
        # The addresses that the load balancer gives when it is asked for them.
        self.free = set()
        self.deleted = {}

    def answer(self, method, url, _, body):
        if url.path not in self.objects:
            return 404, {}
        if method == "DELETE":
            self.deleted[url.path.rpartition("/")[2]] = body
        if method == "PATCH":
            self.objects[url.path] = merged(self.objects[url.path], body)
            if (asked := body.get("spec", {}).get("loadBalancerIP")) in self.free:
                self.give(ip=asked)
        return 200, self.objects[url.path]

    def give(self, **ingress):
        self.objects[SERVICE]["status"] = {"loadBalancer": {"ingress": [ingress]}}

    def wait(self, **fields):
        endpoint = Endpoint(management=self.login, tenant="acme", timeout=30, **fields)
        return endpoint.create(print, SimulatedClock())

    def inputs(self):
        return {"observed": str(observe(self.login, "acme").address or "")}


@pytest.fixture
def management():
    cluster = Management()
    with serving(cluster.answer) as server:
        cluster.login = kubeconfig(server)
        yield cluster


def test_the_first_address_is_kept_and_asked_for_again_when_the_service_has_another(management):
    management.give(ip=FIRST)
    endpoint = management.wait()
    assert (endpoint.address, endpoint.outdated(management.inputs())) == (FIRST, [])

    management.give(ip=SECOND)
    assert endpoint.outdated(management.inputs()) == ["address"]
    with pytest.raises(TenantryError, match=f"has {SECOND}, and must have {FIRST}.*how a backup gives"):
        management.wait(address=FIRST)

    management.free.add(FIRST)
    # A state that was lost has only the namespace's record to go by.
    assert management.wait().address == FIRST
    assert endpoint.outdated(management.inputs()) == []


def test_a_load_balancer_that_ignores_the_address_in_the_files_is_not_believed(management):
    management.give(ip=SECOND)

    with pytest.raises(TenantryError, match=f"must have {FIRST}.*correct `management.hosting.addresses`"):
        management.wait(asked=FIRST)
    assert management.inputs() == {"observed": ""}


def test_no_address_is_explained_with_the_load_balancers_own_words(management):
    warnings = [{"lastTimestamp": str(hour), "message": f"pool {hour} is empty"} for hour in (2, 1)]
    management.objects[f"{NAMESPACE}/events"] = {"items": warnings}

    with pytest.raises(TenantryError, match=r"within 30 s.\n.*needs a load balancer.*\n.*pool 2 is empty"):
        management.wait()


def test_a_host_name_is_refused(management):
    management.give(hostname="lb.example.com")

    with pytest.raises(TenantryError, match=r"only lb\.example\.com, and .* needs an IPv4 address"):
        management.wait()


def test_a_deleted_service_names_the_way_to_make_it_again(management):
    del management.objects[SERVICE]

    with pytest.raises(TenantryError, match="tenantry up acme --refresh"):
        management.wait(address=FIRST)


def test_only_api_servers_that_are_ready_and_stay_count_as_running(management):
    def pod(version, ready, **metadata):
        return {
            "metadata": {"name": f"api-server-{version}", **metadata},
            "spec": {"containers": [{"name": "kube-apiserver", "image": f"r/kube-apiserver:v{version}"}]},
            "status": {"conditions": [{"type": "Ready", "status": str(ready)}]},
        }

    pods = [pod("1.33.4", True, deletionTimestamp="now"), pod("1.34.3", True), pod("1.35.0", False)]
    management.objects[f"{NAMESPACE}/pods"] = {"items": pods}

    observed = observe(management.login, "acme")

    assert observed.servers == {(1, 34, 3)}
    assert [observed.has_only_newer_servers((1, minor, 3)) for minor in (33, 34)] == [True, False]


@pytest.mark.parametrize(("released", "is_outdated"), [("first", False), ("second", True)])
def test_a_run_sees_a_member_of_etcd_that_runs_another_revision(management, released, is_outdated):
    metadata = {"name": "etcd-0", "uid": "1", "labels": {"controller-revision-hash": "first"}}
    management.objects[f"{NAMESPACE}/pods"] = {"items": [{"metadata": metadata, "spec": {}}]}
    management.objects[ETCD] = {"spec": {"replicas": 1}, "status": {"updateRevision": released}}

    assert observe(management.login, "acme").has_outdated_etcd == is_outdated


def test_a_restore_learns_the_ca_from_the_namespace_alone(management):
    assert ca_in(management.login, "acme") == "ours"
    management.objects[NAMESPACE] = {"metadata": {}}
    assert ca_in(management.login, "acme") is None
    del management.objects[NAMESPACE]
    assert ca_in(management.login, "acme") is None


def test_a_namespace_must_be_the_tenants_own(management):
    refuse_strangers_namespace(management.login, "acme", "ours")
    require_namespace(management.login, "acme")
    with pytest.raises(TenantryError, match="is of the cluster with CA ours, and this state holds CA other"):
        refuse_strangers_namespace(management.login, "acme", "other")

    management.objects[NAMESPACE] = {"metadata": {}}
    with pytest.raises(TenantryError, match="was not made by Tenantry"):
        refuse_strangers_namespace(management.login, "acme", "ours")

    del management.objects[NAMESPACE]
    refuse_strangers_namespace(management.login, "acme", "ours")
    with pytest.raises(TenantryError, match="tenantry restore acme"):
        require_namespace(management.login, "acme")


def test_a_delete_hurries_only_the_pods_that_are_already_stopping(management):
    pods = {"stays": {}, "slow": {"deletionGracePeriodSeconds": 75}}
    listed = [{"metadata": {"name": name, "namespace": "hosted-acme", **each}} for name, each in pods.items()]
    management.objects |= {f"{NAMESPACE}/pods/{name}": {} for name in pods}
    management.objects[f"{NAMESPACE}/pods"] = {"items": listed}

    Endpoint(management=management.login, tenant="acme", timeout=30).delete(print, SimulatedClock())

    assert management.deleted == {"slow": {"gracePeriodSeconds": 1}}


def test_a_delete_does_not_wait_for_a_management_cluster_that_is_gone():
    clock, gone = SimulatedClock(), kubeconfig("https://127.0.0.1:1")
    began = clock.time()

    Endpoint(management=gone, tenant="acme", timeout=30).delete(print, clock)

    assert clock.time() == began
