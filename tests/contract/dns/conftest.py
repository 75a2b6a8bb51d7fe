"""A real Knot and the Cloudflare simulator, each with its credential in DNS_CREDENTIAL."""

import pytest

from tests.support import cloudflare, knot


@pytest.fixture
def on_knot(monkeypatch):
    monkeypatch.setenv("DNS_CREDENTIAL", f"{knot.SECRET}\r\n")
    with knot.serving() as server:
        yield server


@pytest.fixture
def on_cloudflare(monkeypatch):
    monkeypatch.setenv("DNS_CREDENTIAL", f"{cloudflare.TOKEN}\r\n")
    with cloudflare.serving() as server:
        yield server


@pytest.fixture(params=[pytest.param("on_knot", marks=pytest.mark.engine), "on_cloudflare"])
def server(request):
    return request.getfixturevalue(request.param)
