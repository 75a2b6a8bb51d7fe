"""The Image Factory knows an image's schematic, and has built it, before a host is told to download it."""

import os
import socket
from itertools import pairwise

import pytest
import requests

from tenantry.clients.talos import image_factory
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.schematic import PUBLIC_FACTORY, Schematic
from tenantry.sites.proxmox.api import images
from tenantry.sites.proxmox.api.client import Proxmox, ProxmoxError
from tests.support.clock import SimulatedClock
from tests.support.proxmox_tenant import ignore_progress
from tests.support.site import run

EMPTY = Schematic.for_extensions([])


@pytest.fixture
def acme(proxmox):
    """Is a new tenant on pve2, to which the API's host forwards its calls."""
    proxmox.configure(hosts=["pve2"])
    proxmox.write_tenant("acme", id=1)
    return proxmox.declare("acme")


@pytest.fixture
def unreachable_from_here(monkeypatch):
    """Sends this machine's plain HTTP through a proxy that refuses it. The hosts use none."""
    for name in ("no_proxy", "NO_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield


def ask_as_the_plugin_does(site, tenant):
    image = tenant.plan.vms[0].image
    return site.client().get(f"/nodes/{image.host}/query-url-metadata", url=image.url)


def methods(site):
    return [method for method, _ in site.factory_requests]


def test_a_private_factory_lacks_the_empty_schematic_until_it_is_registered(proxmox, acme):
    with pytest.raises(ProxmoxError, match="404 Not Found"):
        ask_as_the_plugin_does(proxmox, acme)
    images.prepare(acme.plan, ignore_progress)
    assert ask_as_the_plugin_does(proxmox, acme)["filename"] == "nocloud-amd64.qcow2"


def test_a_forwarded_call_ends_before_a_slow_build_does(proxmox, acme):
    image_factory.register(proxmox.factory, EMPTY)
    proxmox.datacenter.forward_seconds = 0.01
    with proxmox.fault(task="image", effect="delay", delay=600), pytest.raises(ProxmoxError, match="596"):
        ask_as_the_plugin_does(proxmox, acme)


def test_this_machine_waits_for_the_build_and_no_host_does(proxmox, acme):
    with proxmox.fault(task="image", effect="delay", delay=0.2), proxmox.recording() as made:
        images.prepare(acme.plan, ignore_progress)
    assert methods(proxmox) == ["POST", "HEAD"]
    assert not [each for each in made if "query-url-metadata" in each["path"]]


def test_this_machine_goes_on_waiting_after_a_read_times_out(proxmox, acme, monkeypatch):
    monkeypatch.setattr(image_factory, "_READ_SECONDS", 0.05)
    with proxmox.fault(task="image", effect="delay", delay=0.5), proxmox.recording() as made:
        images.prepare(acme.plan, ignore_progress)
    assert not [each for each in made if "query-url-metadata" in each["path"]]


def test_a_build_that_never_ends_is_an_error(proxmox, acme, monkeypatch):
    monkeypatch.setattr(image_factory, "_READ_SECONDS", 0.05)
    monkeypatch.setattr(image_factory, "BUILD_SECONDS", 0)
    with (
        proxmox.fault(task="image", effect="delay", delay=600),
        pytest.raises(TenantryError, match="did not build the image in time"),
    ):
        images.prepare(acme.plan, ignore_progress)


def test_a_tls_handshake_that_gets_no_answer_is_not_taken_for_a_build(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(image_factory, "_CONNECT_SECONDS", 0.05)
    monkeypatch.setattr(image_factory, "BUILD_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert not image_factory.build(f"https://127.0.0.1:{silent.getsockname()[1]}/image", ignore_progress)


def test_the_factory_is_left_alone_while_every_host_has_its_image(live):
    live.read_without_http()
    plan = live.plan("acme")
    images.prepare(plan, ignore_progress)
    assert live.factory_requests == []
    image = plan.vms[0].image
    with live.fault(host=image.host):
        images.prepare(plan, ignore_progress)
    assert live.factory_requests == []
    live.admin("DELETE", f"/nodes/{image.host}/storage/{image.storage}/content/{image.volume_id}")
    images.prepare(plan, ignore_progress)
    assert methods(live) == ["POST", "HEAD"]


@pytest.mark.parametrize("status", [596, 504])
def test_a_host_that_waits_for_the_build_is_not_asked_again_while_its_worker_may_be_held(
    proxmox, acme, request, monkeypatch, status
):
    image_factory.register(proxmox.factory, EMPTY)
    request.getfixturevalue("unreachable_from_here")
    clock, asked_at, send = SimulatedClock(), [], Proxmox._send

    def timed(api, method, path, *rest):
        if "query-url-metadata" in path:
            asked_at.append(clock.monotonic())
        return send(api, method, path, *rest)

    monkeypatch.setattr(Proxmox, "_send", timed)
    with proxmox.fault(request="query-url-metadata", status=status, times=3):
        images.prepare(acme.plan, ignore_progress, clock)
    assert [later - earlier >= 180 for earlier, later in pairwise(asked_at)] == [True] * 3
    assert methods(proxmox) == ["POST", "HEAD"]


def test_a_schematic_that_cannot_be_registered_from_here_is_named_with_a_command_that_works(
    proxmox, acme, unreachable_from_here
):
    with pytest.raises(TenantryError, match="does not have the image") as refused:
        images.prepare(acme.plan, ignore_progress)
    run("sh", "-c", str(refused.value).splitlines()[-1], env={"PATH": os.environ["PATH"]})
    images.prepare(acme.plan, ignore_progress)


def test_the_public_factory_is_not_told_of_the_empty_schematic(monkeypatch):
    monkeypatch.setattr(requests, "post", lambda *_, **__: pytest.fail("it has that one already"))
    image_factory.register_empty(PUBLIC_FACTORY, ignore_progress)
