import pytest

from tenantry.sandbox.network.name_lookup import resolve

RESOLVER = {"nameservers": ["127.20.0.53"]}


@pytest.mark.parametrize(
    ("pod", "address"),
    [
        ({"hostAliases": [{"ip": "127.20.0.1", "hostnames": ["localhost"]}]}, "127.20.0.1"),
        ({"dnsPolicy": "Default"}, "127.0.0.1"),
        ({"hostNetwork": True}, "127.0.0.1"),
        ({"dnsPolicy": "None", "dnsConfig": RESOLVER}, "127.0.0.1"),
        ({"dnsConfig": RESOLVER}, "127.0.0.1"),
    ],
)
def test_a_pod_resolves_a_name_by_an_alias_or_a_resolver_that_answers(pod, address):
    assert resolve(pod, "localhost") == address


@pytest.mark.parametrize(
    ("pod", "name", "words"),
    [
        ({}, "localhost", "lookup localhost on 10.96.0.10:53: i/o timeout"),
        (
            {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.20.0.9"]}},
            "localhost",
            "0.9:53: i/o timeout",
        ),
        ({"dnsPolicy": "Default"}, "keystone.example.com", "no such host"),
    ],
)
def test_any_other_lookup_fails_in_gos_words(pod, name, words):
    with pytest.raises(ConnectionError, match=words):
        resolve(pod, name)
