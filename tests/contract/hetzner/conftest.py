"""Tenants on the Hetzner simulator, on which waiting takes no time."""

import pytest

from tests.support import hetzner_site, hetzner_tenant

ACME = {
    "id": 1,
    "pools": {"general": {"count": 1, "serverType": "cx23"}},
    "listeners": {"web": {"ports": [{"port": 80, "targetPort": 30080, "pools": ["general"]}]}},
}


@pytest.fixture
def clock(hetzner, monkeypatch):
    return hetzner_tenant.skip_waits(hetzner, monkeypatch)


@pytest.fixture
def planned(hetzner, clock):
    """Is the first run of acme, which has made nothing yet."""
    hetzner.write_tenant("acme", **ACME)
    return hetzner_tenant.Run(hetzner, "acme")


@pytest.fixture(scope="session")
def saved_acme(server_thread, tmp_path_factory):
    """Is that run, with the cloud as it was before the rollout and after it."""
    root = tmp_path_factory.mktemp("acme")
    with pytest.MonkeyPatch.context() as patch, hetzner_site.serving(server_thread, root, patch) as site:
        hetzner_tenant.skip_waits(site, patch)
        site.write_tenant("acme", **ACME)
        run = hetzner_tenant.Run(site, "acme").create()
        held = site.save()
        return run.release(), {"held": held, "released": site.save()}


def _restored(site, saved, stage):
    run, clouds = saved
    site.restore(clouds[stage])
    site.write_tenant("acme", **ACME)
    return run.on(site)


@pytest.fixture
def held(saved_acme, hetzner, clock):
    """Is that run once it has made everything, and before its rollout."""
    return _restored(hetzner, saved_acme, "held")


@pytest.fixture
def acme(saved_acme, hetzner, clock):
    """Is that run at its end. Its servers are acme-cp-1 and acme-general-1, and it has the listener web."""
    return _restored(hetzner, saved_acme, "released")
