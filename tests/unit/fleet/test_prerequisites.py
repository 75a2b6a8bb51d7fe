"""What `site-setup TENANT` says that the nodes pull from."""

import pytest

from tenantry.sites import kind_of
from tests.support import fleets


def registries(folder, site=None, **fields):
    tenant = fleets.tenant(folder, site, **fields)
    (text,) = (each.text for each in kind_of(tenant.site).prerequisites(tenant) if each.topic == "Registries")
    return text.removeprefix("the nodes pull from ").partition(", and call")[0].split(", ")


@pytest.mark.parametrize(
    ("fields", "more"),
    [
        ({}, []),
        ({"cni": "cilium"}, ["quay.io"]),
        ({"loadBalancer": True}, ["quay.io"]),
        (
            {"loadBalancer": True, "registryMirrors": {"quay.io": ["https://example.com"]}},
            ["quay.io through https://example.com"],
        ),
    ],
)
def test_every_registry_in_use_is_listed(tmp_path, fields, more):
    assert registries(tmp_path, **fields) == ["ghcr.io", "registry.k8s.io", "factory.talos.dev", *more]


def test_a_private_image_factory_is_listed_with_its_port(tmp_path):
    assert "images.example.com:8080" in registries(
        tmp_path, {"imageFactory": "http://images.example.com:8080"}
    )
