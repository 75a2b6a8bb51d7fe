"""The management cluster is not destroyed while it runs, or may run, other tenants' controllers."""

import base64
import json
from contextlib import nullcontext
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest

from tenantry.automation.engine import management_guard
from tenantry.automation.engine.state.backend import Backend
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.sandbox.certificates import KeyPair
from tenantry.sites.state import StoredResource
from tests.support import fleets

HUB_CA, OTHER_CA = (KeyPair.new_authority(name).certificate for name in ("hub", "other"))


def kubeconfig(server, ca=None):
    trust = {"certificate-authority-data": base64.b64encode(ca.encode()).decode()} if ca else {}
    return json.dumps(
        {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": f"https://{server}", **trust}}],
            "users": [{"name": "a", "user": {"token": "unused"}}],
        }
    )


HUB, HUB_BY_ANOTHER_NAME = kubeconfig("127.0.0.1:1", HUB_CA), kubeconfig("127.0.0.2:1", OTHER_CA + HUB_CA)
ELSEWHERE, UNVERIFIED = kubeconfig("127.0.0.1:1", OTHER_CA), kubeconfig("127.0.0.2:1")


def stack(resource_type, name, output, secret):
    outputs = {output: {"plaintext": json.dumps(secret)}}
    resource = {"urn": f"a::b::c::{name}", "type": resource_type, "custom": True, "outputs": outputs}
    return StoredStack.of({"resources": [resource]})


def managed_by(management):
    return stack("pulumi:providers:kubernetes", "management", "kubeconfig", management)


def hosted_by(management):
    software = StoredResource(
        "a::b::c::software", "tenantry:talos:Software", True, outputs={"is_hosted": True}
    )
    return StoredStack([*managed_by(management).resources, software])


@dataclass
class Case:
    management: str | None = HUB_BY_ANOTHER_NAME
    files: dict = field(default_factory=lambda: {"acme": {"id": 2, "site": "dc1"}})
    # Each is a stack, or the error of reading it.
    states: dict = field(default_factory=lambda: {"acme": managed_by(HUB_BY_ANOTHER_NAME)})
    recorded: tuple = ()
    live: tuple = ()
    # The UID of each cluster that answers, by its kubeconfig.
    uids: dict = field(default_factory=dict)
    namespaces: tuple = ()
    hosted_namespaces: tuple = ()
    management_is_gone: bool = False


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    def destroy_the_hub(case):
        def stored(tenant):
            if isinstance(found := case.states.get(tenant.name, StoredStack()), Exception):
                raise found
            return found

        def connect(config):
            if config not in case.uids:
                raise TemporaryError("no answer")
            return nullcontext(
                SimpleNamespace(
                    uid=lambda: case.uids[config],
                    managed_tenants=lambda: {*case.namespaces},
                    hosted_tenants=lambda: {*case.hosted_namespaces},
                )
            )

        monkeypatch.setattr(management_guard, "ClusterIdentity", connect)
        monkeypatch.setattr(management_guard, "_live_tenants", lambda _: {*case.live})
        monkeypatch.setenv("HUB", case.management or "")
        files = {"hub": {"id": 1, "site": "dc1", "ccm": False}, **case.files}
        fleet = load_fleet(fleets.write(tmp_path, files, management={"kubeconfig": {"env": "HUB"}}))
        runner = SimpleNamespace(fleet=fleet, stored=stored, backend=Backend(f"file://{tmp_path}", None))
        try:
            management_guard.refuse_while_it_manages_others(
                runner,
                fleet.tenant("hub"),
                stack("tenantry:talos:Kubeconfig", "admin", "content", HUB),
                recorded=case.recorded,
                management_is_gone=case.management_is_gone,
            )
        except TenantryError as error:
            return str(error)
        return ""

    return destroy_the_hub


RUNS, MAY_RUN = "It runs the controllers of acme", "It may run other tenants' controllers"
HOSTS = "It hosts the control plane of acme"
WITHOUT_A_CA = {"management": UNVERIFIED, "states": {"acme": managed_by(UNVERIFIED)}}
BY_PROXY = {"management": ELSEWHERE, "states": {"acme": managed_by(ELSEWHERE)}, "namespaces": ["acme"]}
CASES = {
    "under another URL": (Case(), RUNS),
    "even with --forget-controllers": (Case(management_is_gone=True), RUNS),
    "a broken file": (Case(files={"acme": {"id": "two"}}), RUNS),
    "an edit that is not applied": (Case(files={"acme": {"id": 2, "site": "dc1", "ccm": False}}), RUNS),
    "an orphan with a record": (Case(files={}, recorded=["acme"]), RUNS),
    "an orphan on the site": (Case(files={}, live=["acme"]), RUNS),
    "only a namespace": (Case(files={}, uids={HUB: "1"}, namespaces=["acme", "hub"]), RUNS),
    "no management kubeconfig at hand": (Case(management=None), RUNS),
    "no CA, one UID": (Case(**WITHOUT_A_CA, uids={HUB: "1", UNVERIFIED: "1"}), RUNS),
    "no CA, no answer": (Case(**WITHOUT_A_CA), MAY_RUN),
    "an unreadable state": (Case(states={"acme": TenantryError("cut short")}), MAY_RUN),
    "a lost state": (Case(states={}, live=["acme"]), MAY_RUN),
    "a doubt that is overruled": (Case(**WITHOUT_A_CA, management_is_gone=True), ""),
    "a doubt that the cluster settles": (Case(states={}, live=["acme"], uids={HUB: "1"}), ""),
    "no CA, two UIDs": (Case(**WITHOUT_A_CA, uids={HUB: "1", UNVERIFIED: "2"}), ""),
    "another cluster at the same URL": (Case(management=ELSEWHERE), ""),
    "the former management cluster": (Case(management=ELSEWHERE, uids={HUB: "1"}, namespaces=["acme"]), RUNS),
    "behind a proxy": (Case(**BY_PROXY, uids={HUB: "1", ELSEWHERE: "1"}), RUNS),
    "a namespace that its admin made": (Case(**BY_PROXY, uids={HUB: "1", ELSEWHERE: "2"}), ""),
    "a hosted tenant": (Case(states={"acme": hosted_by(HUB)}, management_is_gone=True), HOSTS),
    "only a hosted namespace": (Case(files={}, uids={HUB: "1"}, hosted_namespaces=["acme"]), HOSTS),
    "the former host": (Case(management=ELSEWHERE, uids={HUB: "1"}, hosted_namespaces=["acme"]), HOSTS),
    "never applied": (Case(states={}), ""),
}


@pytest.mark.parametrize(("case", "words"), CASES.values(), ids=CASES)
def test_when_the_management_cluster_may_be_destroyed(refusal, case, words):
    found = refusal(case)
    assert (found.startswith(words), bool(found)) == (True, bool(words)), found
