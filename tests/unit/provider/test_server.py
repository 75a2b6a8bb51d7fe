from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from pulumi.runtime.proto import provider_pb2 as messages
from pydantic import SecretStr

from tenantry.provider import wire
from tenantry.provider.server import Provider
from tenantry.provider.talos import Roster
from tests.support.fake_cluster.tenant import Tenant

SECRETS = {"tenant": "acme", "site": "dc1", "site_address": "a", "contract": "v1.12", "recorded_ca": ""}
STORED = {**SECRETS, "bundle": SecretStr("keys"), "fingerprint": "ab"}


def diff(kind, olds, news):
    def abort(_, message):
        raise RuntimeError(message)

    urn = f"urn:pulumi:acme::tenantry::tenantry:talos:{kind}::x"
    request = messages.DiffRequest(urn=urn, olds=wire.encode(olds), news=wire.encode(news))
    answer = Provider(None).Diff(request, SimpleNamespace(abort=abort))
    return list(answer.diffs), list(answer.replaces)


def test_a_secret_stays_wrapped_on_the_wire():
    properties = {"a": [{"b": SecretStr("hunter2")}], "c": 1}
    assert wire.decode(wire.encode(properties)) == properties
    assert "hunter2" not in repr(wire.decode(wire.encode(properties)))


def test_the_cas_are_never_replaced():
    assert diff("Secrets", STORED, {**SECRETS, "contract": "v1.13", "recorded_ca": "ab"}) == ([], [])


def test_a_state_with_another_ca_is_refused():
    with pytest.raises(RuntimeError, match="live with CA cd, but this state holds CA ab"):
        diff("Secrets", STORED, {**SECRETS, "recorded_ca": "cd"})


@pytest.mark.parametrize("change", [{"site": "dc2"}, {"site_address": "b"}])
def test_a_tenant_cannot_move_to_another_site(change):
    with pytest.raises(RuntimeError, match="cannot move"):
        diff("Secrets", STORED, {**SECRETS, **change})


def test_a_site_that_holds_the_tenant_may_change_its_address():
    assert diff("Secrets", STORED, {**SECRETS, "site_address": "b", "recorded_ca": "ab"}) == (
        ["site_address"],
        [],
    )


def test_a_state_from_a_newer_release_is_refused():
    with pytest.raises(RuntimeError, match="newer Tenantry"):
        diff("Secrets", {**STORED, "format": 2}, SECRETS)


@pytest.mark.parametrize(("days_left", "changed"), [(300, []), (100, ["expires"])])
def test_a_certificate_is_renewed_in_the_last_third_of_its_year(days_left, changed):
    inputs = {"secrets": SecretStr("keys"), "cluster": "acme", "endpoints": []}
    expires = (datetime.now(UTC) + timedelta(days=days_left)).isoformat()
    assert diff("Talosconfig", {**inputs, "expires": expires}, inputs) == (changed, [])


def test_a_roster_from_before_machines_could_be_out_of_reach_shows_no_change():
    new_fields = {"is_reachable", "holds_volumes"}
    specs = Tenant.of(cp=1).specs(lambda name: (name, name))
    stored = {name: spec.model_dump(exclude=new_fields) for name, spec in specs.items()}
    entry = {"revision": 0, "software_revision": 0, "wanted": True, "former_taints": []}
    entries = {name: {"spec": spec, **entry} for name, spec in stored.items()}
    inputs = {"nodes": {name: spec.model_dump() for name, spec in specs.items()}, "lingering": wire.UNKNOWN}
    assert diff("Roster", {"nodes": stored, "entries": entries}, inputs) == ([], [])
    # The rollout compares these as they are stored with what it makes of them.
    assert Roster(nodes=stored, entries=entries).model_dump()["entries"] == entries


def test_a_site_that_keeps_one_of_its_endpoints_has_not_moved():
    assert diff("Secrets", STORED, {**SECRETS, "site_address": "a b"})[0] == ["site_address"]
