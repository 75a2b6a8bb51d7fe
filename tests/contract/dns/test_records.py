"""A tenant's records, on a real Knot and on the Cloudflare simulator."""

import dns.query
import pytest

from tenantry.dns import zone_at
from tenantry.dns.zone import DnsError, Entry, NameTakenError
from tenantry.fleet.errors import InputError
from tenantry.fleet.plan.dns_names import owner_mark
from tenantry.fleet.schema.dns import DnsZone
from tenantry.provider.dns_record import DnsRecord
from tests.support import cloudflare, knot

DOMAIN, NAME = "k8s.example.com", "api.acme.k8s.example.com"
WRONG_CREDENTIAL = "d3JvbmctcGxhbnRlZA=="


def record(server, address="127.9.0.1", ca="a" * 32, domain=DOMAIN, **settings):
    zone = DnsZone.model_validate(server.settings() | settings).connection(domain)
    return DnsRecord(name=NAME, address=address, ttl=300, owner=owner_mark("acme", ca), zone=zone)


def test_a_record_is_made_moved_and_deleted_and_a_repeat_writes_nothing(server):
    first, moved = record(server), record(server, "127.9.0.2")
    assert first.read() is None
    first.create(print)
    version = server.version()
    assert first.create(print).read() == first
    assert (server.lookup(NAME), server.version()) == (["127.9.0.1"], version)
    moved.update(first, print)
    assert (server.lookup(NAME), first.read()) == (["127.9.0.2"], moved)
    for _ in range(2):
        moved.delete(print)
    assert server.lookup(NAME) == server.lookup(NAME, "TXT") == []


def test_a_name_stays_as_it_is_while_its_listener_has_no_address(server):
    made = record(server).create(print)
    assert record(server, "").update(made, print).read() == made


def test_another_ttl_is_applied(server):
    longer = record(server).create(print).with_fields(ttl=3600)
    assert longer.create(print).read() == longer


@pytest.mark.parametrize(
    ("kind", "value"), [("A", "127.9.0.1"), ("AAAA", "::1"), ("CNAME", "ns.example.com.")]
)
def test_a_strangers_record_is_neither_changed_joined_nor_deleted(server, kind, value):
    server.add_by_hand(NAME, kind, value)
    version = server.version()
    with pytest.raises(NameTakenError, match=f"{kind} {value}"):
        record(server).create(print)
    record(server).delete(print)
    assert (record(server).read(), server.version()) == (None, version)


def test_a_tenant_of_the_same_name_in_another_fleet_is_a_stranger(server):
    record(server, ca="b" * 32).create(print)
    with pytest.raises(NameTakenError):
        record(server, "127.9.0.2").create(print)
    record(server).delete(print)
    assert server.lookup(NAME) == ["127.9.0.1"]


def test_what_a_stranger_adds_beside_a_record_outlives_it(server):
    made = record(server).create(print)
    server.add_by_hand(NAME, "A", "127.9.0.7")
    server.add_by_hand(NAME, "TXT", '"theirs"')
    made.delete(print)
    assert (server.lookup(NAME), server.lookup(NAME, "TXT")) == (["127.9.0.7"], ['"theirs"'])


def test_a_wildcard_does_not_take_the_name(server):
    server.add_by_hand("*.example.com", "A", "127.9.0.7")
    record(server).create(print)
    assert server.lookup(NAME) == ["127.9.0.1"]


def test_a_record_that_was_deleted_by_hand_shows_as_drift_and_is_made_again(server):
    made = record(server).create(print)
    server.delete_by_hand(NAME)
    assert made.read() != made
    assert made.create(print).read() == made


def test_a_wrong_credential_is_named_but_never_shown_or_taken_for_absence(server, monkeypatch):
    made = record(server).create(print)
    monkeypatch.setenv("DNS_CREDENTIAL", WRONG_CREDENTIAL)
    with pytest.raises(DnsError, match=r"refused the key|needs Zone:Read") as refusal:
        made.read()
    assert WRONG_CREDENTIAL not in str(refusal.value)
    monkeypatch.setenv("DNS_CREDENTIAL", "two\nlines")
    with pytest.raises(DnsError, match=r"not base64|not one line|refused the key"):
        made.read()
    monkeypatch.delenv("DNS_CREDENTIAL")
    with pytest.raises(InputError, match="not in the variable DNS_CREDENTIAL"):
        made.read()


def test_a_domain_that_the_server_lacks_is_named(server):
    with pytest.raises(DnsError, match=r"k8s\.example\.org"):
        record(server, domain="k8s.example.org").create(print)


def test_a_server_that_is_down_is_not_taken_for_absence(server):
    elsewhere = {"port": 1} if "port" in server.settings() else {"endpoint": "http://127.0.0.1:1"}
    with pytest.raises(DnsError, match=r"does not answer|cannot be reached"):
        record(server, **elsewhere).read()


@pytest.mark.engine
def test_a_key_that_may_not_update_is_told_so(on_knot):
    with pytest.raises(DnsError, match="that the key may update"):
        record(on_knot, keyName="reader").create(print)


@pytest.mark.engine
def test_a_strangers_text_keeps_its_ttl(on_knot):
    on_knot.add_by_hand(NAME, "TXT", '"theirs"')
    made = record(on_knot).with_fields(ttl=3600).create(print)
    assert (made.read(), on_knot.ttl(NAME, "TXT")) == (made, 300)


@pytest.mark.engine
@pytest.mark.parametrize("before", ["nothing", "a record", "only a mark"])
@pytest.mark.parametrize(("kind", "value"), [("A", "127.9.0.7"), ("AAAA", "::1")])
def test_a_stranger_who_comes_between_the_read_and_the_write_is_not_joined(on_knot, before, kind, value):
    made = record(on_knot)
    if before != "nothing":
        made.create(print)
    if before == "only a mark":
        on_knot.delete_by_hand(NAME)
    zone = zone_at(made.zone, knot.SECRET)
    own = zone.require_free(NAME, made.owner)
    on_knot.add_by_hand(NAME, kind, value)
    version = on_knot.version()
    with pytest.raises(NameTakenError):
        zone.replace(NAME, own, Entry("A", "127.9.0.2", 60, made.owner))
    assert on_knot.version() == version


@pytest.mark.engine
def test_another_clusters_mark_is_named_once_its_record_is_gone(on_knot):
    record(on_knot, ca="b" * 32).create(print)
    on_knot.delete_by_hand(NAME)
    with pytest.raises(NameTakenError, match=r"\(TXT tenantry/1 tenant=acme ca=b{16}\)"):
        record(on_knot).create(print)


@pytest.mark.engine
def test_a_name_that_is_delegated_to_another_server_gets_no_hidden_record(on_knot):
    on_knot.add_by_hand("acme.k8s.example.com", "NS", "ns.example.com.")
    version = on_knot.version()
    with pytest.raises(NameTakenError, match="delegated"):
        record(on_knot).create(print)
    assert on_knot.version() == version


@pytest.mark.engine
def test_a_reply_without_a_signature_is_not_believed(on_knot, monkeypatch):
    made, receive = record(on_knot).create(print), dns.query.tcp

    def unsigned(*arguments, **options):
        reply = receive(*arguments, **options)
        reply.tsig = None
        return reply

    monkeypatch.setattr(dns.query, "tcp", unsigned)
    with pytest.raises(DnsError, match="did not sign"):
        made.read()


def test_a_login_in_netrc_does_not_replace_the_token(on_cloudflare, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login someone password something\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    record(on_cloudflare).create(print)
    assert on_cloudflare.lookup(NAME) == ["127.9.0.1"]


def test_a_lost_reply_leaves_no_twin(on_cloudflare):
    on_cloudflare.loses_a_reply = True
    with pytest.raises(DnsError):
        record(on_cloudflare).create(print)
    record(on_cloudflare).create(print)
    assert len(on_cloudflare.records) == 1


def test_a_stranger_on_a_later_page_is_seen(on_cloudflare):
    for number in range(60):
        on_cloudflare.add_by_hand(NAME, "TXT", str(number))
    on_cloudflare.add_by_hand(NAME, "A", "127.9.0.7")
    with pytest.raises(NameTakenError):
        record(on_cloudflare).create(print)


def test_a_record_that_was_proxied_by_hand_is_put_back(on_cloudflare):
    made = record(on_cloudflare).create(print)
    (stored,) = on_cloudflare.records.values()
    stored["proxied"] = True
    assert made.read() != made
    assert made.create(print).read() == made


def test_the_rate_limit_says_when_to_run_again(on_cloudflare):
    on_cloudflare.is_throttled = True
    with pytest.raises(DnsError, match="Run again in 300 s"):
        record(on_cloudflare).create(print)


@pytest.mark.engine
def test_cloudflares_own_client_agrees_with_the_simulator(on_cloudflare):
    import cloudflare as official  # It takes seconds to load.

    def client(token):
        return official.Cloudflare(
            api_token=token, base_url=on_cloudflare.url, max_retries=0, _strict_response_validation=True
        )

    (zone,), records = (
        client(cloudflare.TOKEN).zones.list(name="example.com"),
        client(cloudflare.TOKEN).dns.records,
    )
    fields = {"zone_id": zone.id, "type": "A", "name": "www.example.com", "ttl": 60}
    theirs = [records.create(**fields, content=f"127.9.1.{number}") for number in range(7)]
    assert [each.id for each in records.list(zone_id=zone.id, per_page=5)] == [each.id for each in theirs]
    assert records.update(theirs[0].id, **fields, content="127.9.2.0").content == "127.9.2.0"
    assert records.delete(theirs[0].id, zone_id=zone.id).id == theirs[0].id
    with pytest.raises(official.NotFoundError):
        records.delete(theirs[0].id, zone_id=zone.id)
    with pytest.raises(official.BadRequestError, match="81058"):
        records.create(**fields, content="127.9.1.1")
    with pytest.raises(official.PermissionDeniedError):
        client(cloudflare.READ_ONLY_TOKEN).dns.records.create(**fields, content="127.9.3.1")

    made = record(on_cloudflare).create(print)
    (ours,) = records.list(zone_id=zone.id, name={"exact": NAME})
    assert (ours.content, ours.comment, ours.proxied, ours.ttl) == (made.address, made.owner, False, 300)
