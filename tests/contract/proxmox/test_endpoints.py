"""A site with several endpoints works while any of its quorate hosts answers."""

import copy
import gc
import os
import socket
from contextlib import closing
from urllib.parse import urlsplit

import psutil
import pytest
import requests

from tenantry.clients import site_environment
from tenantry.fleet.errors import InputError
from tenantry.sites.proxmox.api import client, failover
from tenantry.sites.proxmox.api.client import ProxmoxError
from tenantry.sites.proxmox.resources.on_site import SiteGuard, api_at
from tests.support.host_endpoints import HostEndpoints
from tests.support.proxmox_site import SiteOptions


@pytest.fixture
def site(live):
    return live


@pytest.fixture
def hosts(server_thread, site, monkeypatch):
    monkeypatch.setattr(failover, "_last_quorate", {})
    with closing(HostEndpoints(server_thread, site)) as served:
        site.configure(endpoint=served.urls)
        yield served


def served_by(made, path):
    return [each["host"] for each in made if each["path"] == path]


def who_answers(site, api=None):
    with site.recording() as made:
        (api or site.client()).get("/version")
    return served_by(made, "/version")


def test_one_endpoint_is_not_asked_how_it_stands(live):
    with live.recording() as made:
        live.client().get("/version")
    assert [each["path"] for each in made] == ["/version"]


def test_the_first_endpoint_is_used_while_it_works(site, hosts):
    assert who_answers(site) == ["pve1"]


@pytest.mark.parametrize("effect", ["fail", "cut-off"])
def test_a_host_that_is_down_or_cut_off_is_passed_over(site, hosts, effect):
    with site.fault(host="pve1", effect=effect):
        assert who_answers(site) == ["pve2"]


def test_an_endpoint_that_refuses_or_does_not_resolve_is_passed_over(site, hosts, monkeypatch):
    resolve = socket.getaddrinfo

    def only_addresses(host, *arguments):
        if host.endswith(".invalid"):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve(host, *arguments)

    monkeypatch.setattr(socket, "getaddrinfo", only_addresses)
    site.configure(endpoint=[hosts.url(9), "https://pve.invalid:8006", hosts.urls[2]])
    assert who_answers(site) == ["pve3"]


def test_an_endpoint_that_hangs_is_passed_over(site, hosts, monkeypatch):
    send, waits = requests.Session.request, []

    def hanging(session, method, url, **options):
        if url.startswith(hosts.urls[0]):
            waits.append(options["timeout"])
            raise requests.ConnectTimeout
        return send(session, method, url, **options)

    monkeypatch.setattr(requests.Session, "request", hanging)
    assert [who_answers(site), who_answers(site)] == [["pve2"], ["pve2"]]
    assert waits == [client._FAILOVER_SECONDS], "the second session remembers what works"


@pytest.mark.parametrize("failure", ["refuses", "fail", "cut-off"])
def test_a_session_moves_on_and_a_write_that_had_no_effect_is_made_once(site, hosts, failure):
    api = site.client()
    assert who_answers(site, api) == ["pve1"]
    if failure == "refuses":
        hosts.stop(0)
    with site.fault(host="pve1", effect=failure.replace("refuses", "fail")), site.recording() as made:
        api.post("/pools", poolid="tenantry/new")
    assert [each["host"] for each in made if (each["method"], each["status"]) == ("POST", 200)] == ["pve2"]


def test_a_long_session_notices_that_its_host_was_cut_off(site, hosts, monkeypatch):
    monkeypatch.setattr(failover, "_TRUSTED_SECONDS", 0)
    api = site.client()
    assert who_answers(site, api) == ["pve1"]
    with site.fault(host="pve1", effect="cut-off"):
        assert who_answers(site, api) == ["pve2"]


def test_a_write_that_times_out_is_not_repeated_but_a_read_is(site, hosts, monkeypatch):
    reader, writer, send = site.client(), site.client(), requests.Session.request
    assert reader.endpoint == writer.endpoint == hosts.urls[0]

    def losing_replies(session, method, url, **options):
        reply = send(session, method, url, **options)
        if url.startswith(hosts.urls[0]):
            raise requests.ReadTimeout
        return reply

    monkeypatch.setattr(requests.Session, "request", losing_replies)
    with site.recording() as made, pytest.raises(ProxmoxError, match="cannot be reached"):
        writer.post("/pools", poolid="tenantry/new")
    assert served_by(made, "/pools") == ["pve1"]
    assert who_answers(site, writer) == ["pve2"]
    assert who_answers(site, reader) == ["pve1", "pve2"]


def test_without_a_quorum_the_host_that_answers_is_used(site, hosts):
    with site.fault(host="pve1"), site.fault(host="pve2"):
        assert who_answers(site) == ["pve3"]
        assert "no-quorum" in [each.code for each in site.diagnose("acme").findings]


def test_when_none_answers_the_error_names_each(site, hosts):
    site.configure(endpoint=(dead := [hosts.url(8), hosts.url(9)]))
    with pytest.raises(ProxmoxError, match="None of the site's endpoints") as raised:
        site.client().get("/version")
    assert raised.value.code == "connection-refused"
    assert all(f"{url} cannot be reached" in str(raised.value) for url in dead)
    assert site.kind.working_endpoint(site.settings, {}) == {"PROXMOX_VE_ENDPOINT": dead[0]}


@pytest.mark.parametrize("proxmox", [SiteOptions(password=True)], ids=str, indirect=True)
def test_a_password_logs_in_again_at_the_next_endpoint(server_thread, proxmox, monkeypatch):
    monkeypatch.setattr(failover, "_last_quorate", {})
    with closing(HostEndpoints(server_thread, proxmox)) as hosts:
        proxmox.configure(endpoint=hosts.urls)
        api = proxmox.client()
        assert who_answers(proxmox, api) == ["pve1"]
        with proxmox.fault(host="pve1"):
            api.post("/pools", poolid="tenantry/new")
    assert served_by(proxmox.requests(), "/access/ticket") == ["pve1", "pve2"]


def test_planning_inventory_and_audit_carry_on_without_the_first_endpoint(site, hosts):
    hosts.stop(0)
    assert not site.plan("acme").is_new
    assert set(site.kind.inventory(site.settings).tenants) == {"acme", "globex"}
    assert "connection-refused" not in [each.code for each in site.audit("acme").findings]


def test_the_bulk_read_leaves_no_connection_to_the_garbage_collector(site):
    def ports_in_use():
        dialled = urlsplit(site.settings.endpoint).port
        return {each.laddr for each in psutil.Process().net_connections() if each.raddr[1:] == (dialled,)}

    before = ports_in_use()
    gc.disable()
    try:
        site.kind.inventory(site.settings)
        assert ports_in_use() <= before
    finally:
        gc.enable()


def another_cluster(site, hosts, members):
    """Serves a cluster that takes the same login."""
    other = copy.copy(site.datacenter)
    other.hosts, other.addresses = members, dict.fromkeys(members, "127.0.0.1")
    return hosts.serve(members[0], 7, other)


def test_a_standalone_host_is_not_preferred_to_the_cluster(site, hosts):
    site.configure(endpoint=[another_cluster(site, hosts, ["fresh"]), *hosts.urls])
    assert who_answers(site) == ["pve1"]


def test_doctor_reports_each_endpoint(site, hosts):
    urls = [hosts.url(9), *hosts.urls, another_cluster(site, hosts, ["b1", "b2"])]
    site.configure(endpoint=urls)
    with site.fault(host="pve1", effect="cut-off"):
        findings = site.diagnose("acme").findings
    about = [[each for each in findings if each.message.startswith(url)] for url in urls]
    assert [f"{each.severity} {each.code}" for (each,) in about] == [
        "warning connection-refused",
        "warning no-quorum",
        "ok login",
        "ok login",
        "warning other-cluster",
    ]
    assert "is in cluster sandbox (b1, b2), but" in about[-1][0].message


def export_environment(site):
    credentials = site.kind.credentials(site.settings).environment
    chosen = site.kind.working_endpoint(site.settings, {})
    site.setenv(TENANTRY_PROXMOX_ENDPOINTS=credentials["TENANTRY_PROXMOX_ENDPOINTS"], **chosen)


def test_the_plugin_gets_an_endpoint_that_works_and_a_dead_one_is_refused(site, hosts):
    tenant = site.tenant("acme")
    with site.fault(host="pve1"):
        export_environment(site)
    assert os.environ["PROXMOX_VE_ENDPOINT"] == hosts.urls[1]
    failover._last_quorate.clear()
    site_environment.check(tenant, "")
    with site.fault(host="pve2"), pytest.raises(InputError, match=r"see PROXMOX_VE_ENDPOINT\)"):
        site_environment.check(tenant, "")


def test_the_provider_dials_the_environments_endpoints_if_the_state_names_any_of_them(site, hosts):
    export_environment(site)
    hosts.stop(0)
    for stored in (hosts.urls[0], f"{hosts.urls[2]} {hosts.url(9)}"):
        api = api_at(stored, False, "acme")
        assert (who_answers(site, api), list(api.login.endpoints)) == (["pve2"], hosts.urls)


@pytest.mark.parametrize("keeps_the_list", [False, True])
def test_another_sites_environment_stops_a_destroy_and_sends_nothing(site, hosts, keeps_the_list):
    export_environment(site)
    guard = SiteGuard(endpoint=site.settings.endpoint, insecure=False, tenant="acme")
    guard.delete(print)
    site.setenv(PROXMOX_VE_ENDPOINT=hosts.url(8))
    if not keeps_the_list:
        site.setenv(TENANTRY_PROXMOX_ENDPOINTS=f"{hosts.url(8)} {hosts.url(9)}")
    with site.recording() as made, pytest.raises(InputError, match="not set for that site") as raised:
        guard.delete(print)
    assert (made, hosts.urls[0] in str(raised.value)) == ([], True)
