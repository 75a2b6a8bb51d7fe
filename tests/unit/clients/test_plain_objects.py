"""Which version of a kind the API serves, by its discovery."""

import json

import pytest

from tenantry.clients.kubernetes.plain_objects import PlainObjects
from tests.support.json_server import serving

DISCOVERY = {
    "/api/v1": {"resources": [{"name": "pods", "kind": "Pod"}]},
    "/apis/example.com": {"versions": [{"groupVersion": f"example.com/v{n}"} for n in (4, 3, 2)]},
    "/apis/example.com/v4": {"resources": [{"name": "gadgets", "kind": "Gadget"}]},
    "/apis/example.com/v3": {"resources": [{"name": "widgets", "kind": "Widget"}]},
    "/apis/example.com/v2": {"resources": [{"name": "widgets", "kind": "Widget"}]},
}


def kubeconfig(server):
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": server}}],
        "users": [{"name": "a", "user": {"token": "t"}}],
    }
    return json.dumps(config)


@pytest.mark.parametrize(
    ("version", "kind", "served"),
    [
        ("example.com/v2", "Widget", "example.com/v2"),
        ("example.com/v1", "Widget", "example.com/v3"),
        ("example.com/v2", "Gone", None),
        ("gone.example.com/v1", "Widget", None),
        ("v1", "Pod", "v1"),
        ("v1", "Gone", None),
    ],
)
def test_a_kind_is_found_in_another_version_only_if_its_own_is_not_served(version, kind, served):
    def answer(method, url, *_):
        return (200, DISCOVERY[url.path]) if url.path in DISCOVERY else (404, {})

    with serving(answer) as server, PlainObjects(kubeconfig(server)) as api:
        assert api.served_version({"apiVersion": version, "kind": kind}) == served
