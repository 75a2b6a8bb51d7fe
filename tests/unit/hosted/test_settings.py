import pytest

from tenantry.fleet.schema.hosting import Hosting
from tests.support import fleets


def test_a_hosted_control_plane_is_no_pool_and_counts_against_no_quota(tmp_path):
    acme = fleets.hosted_tenant(tmp_path, controlPlane={"hosted": True, "count": 3}, pools={"web": {}})

    assert (list(acme.pools), list(acme.virtual_nodes)) == (["web"], ["acme-web-1"])
    assert acme.total("cpu") == 2


@pytest.mark.parametrize(
    ("tenant", "url", "is_granted"),
    [
        ("acme", "https://login.example.com", True),
        ("acme", "https://login.example.com/", False),
        ("other", "https://login.example.com", False),
    ],
)
def test_an_issuer_is_granted_by_its_exact_url_and_by_tenant(tenant, url, is_granted):
    issuer = {"url": "https://login.example.com", "networks": ["203.0.113.0/28"], "tenants": ["acme"]}
    hosting = Hosting.model_validate({**fleets.HOSTING, "oidcIssuers": [issuer]})

    assert (hosting.issuer_for(tenant, url) is not None) == is_granted
