"""A control plane stays with its management cluster, and that cluster stays while it hosts one."""

import base64
import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from pydantic import SecretStr

from tenantry.automation.engine.management_guard import refuse_to_forget_a_live_host
from tenantry.fleet.errors import TenantryError
from tenantry.provider.hosted import Host, ManagementGuard
from tenantry.sandbox.certificates import KeyPair
from tests.support.json_server import serving
from tests.unit.clients.test_plain_objects import kubeconfig

CA = "f" * 32
OURS, STRANGERS = ({"annotations": {"tenantry/ca": each}} for each in (CA, "0" * 32))
ABSENT, DOWN = 404, 503


@pytest.fixture
def cluster():
    """Takes the metadata of the namespace hosted-acme, or an HTTP status, and returns a kubeconfig."""

    def start(state):
        def answer(method, url, *_):
            if url.path == "/api/v1":
                return 200, {"resources": [{"name": "namespaces", "kind": "Namespace"}]}
            if isinstance(state, int):
                return state, {"kind": "Status", "code": state, "message": "no"}
            namespace = {"metadata": {"name": "hosted-acme", **state}}
            return 200, {"metadata": {}, "items": [namespace]} if url.path.endswith("s") else namespace

        return kubeconfig(servers.enter_context(serving(answer)))

    with ExitStack() as servers:
        yield start


def refusal(action, *arguments):
    try:
        action(*arguments)
    except TenantryError as error:
        return str(error)
    return None


@pytest.mark.parametrize(
    ("former", "present", "is_restoring", "words"),
    [
        pytest.param(OURS, ABSENT, False, "To move it", id="repointed"),
        pytest.param(OURS, STRANGERS, False, "To move it", id="repointed to a namesake"),
        pytest.param(OURS, ABSENT, True, "To move it", id="a restore would leave a twin"),
        pytest.param(DOWN, ABSENT, False, "gone for good", id="silent is not gone"),
        pytest.param(DOWN, ABSENT, True, None, id="a restore after its loss"),
        pytest.param(DOWN, OURS, False, None, id="the same cluster by another way"),
        pytest.param(ABSENT, ABSENT, False, None, id="nothing is left behind"),
    ],
)
def test_another_management_cluster(cluster, former, present, is_restoring, words):
    host = Host(management=cluster(former), tenant="acme", ca=CA)
    inputs = {"management": SecretStr(cluster(present)), "is_restoring": is_restoring}

    found = refusal(host.check_change, inputs)

    assert words in found if words else found is None
    assert host.outdated(inputs) == ["management"]


@pytest.mark.parametrize(
    ("former", "present", "is_refused"),
    [(OURS, ABSENT, True), (OURS, OURS, False), (OURS, DOWN, False), (DOWN, ABSENT, False)],
)
def test_clusters_that_share_a_proxys_ca_are_told_apart_by_their_answers(
    cluster, former, present, is_refused
):
    authority = base64.b64encode(KeyPair.new_authority("proxy").certificate.encode()).decode()

    def behind_the_proxy(state):
        config = json.loads(cluster(state))
        config["clusters"][0]["cluster"]["certificate-authority-data"] = authority
        return SecretStr(json.dumps(config))

    host = Host(management=behind_the_proxy(former), tenant="acme", ca=CA)
    found = refusal(host.check_change, {"management": behind_the_proxy(present), "is_restoring": False})

    assert ("To move it" in found) if is_refused else found is None


def test_the_same_cluster_is_not_asked_and_changes_nothing(cluster):
    host = Host(management=cluster(DOWN), tenant="acme", ca=CA)
    inputs = {"management": host.management, "is_restoring": False}

    assert (refusal(host.check_change, inputs), host.outdated(inputs)) == (None, [])


@pytest.mark.parametrize(("state", "is_refused"), [(OURS, True), (ABSENT, False), (DOWN, False)])
def test_only_a_host_that_is_gone_is_forgotten(cluster, state, is_refused):
    runner = SimpleNamespace(fleet=SimpleNamespace(file=SimpleNamespace(management=None)))
    stored = SimpleNamespace(management_kubeconfig=cluster(state), is_hosted=True, ca=CA)

    assert bool(refusal(refuse_to_forget_a_live_host, runner, "acme", stored)) == is_refused


@pytest.mark.parametrize(
    ("state", "is_refused"),
    [(OURS, True), ({"deletionTimestamp": "2026-01-01T00:00:00Z"}, False), (DOWN, False)],
)
def test_a_management_cluster_is_deleted_only_once_it_hosts_nobody_or_is_dead(cluster, state, is_refused):
    found = refusal(ManagementGuard(kubeconfig=cluster(state), tenant="hub").delete, print)

    assert ("hub hosts the control plane of acme" in str(found)) == is_refused
