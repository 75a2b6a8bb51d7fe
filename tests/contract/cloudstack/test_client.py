import re
import sys

import pytest

from tenantry.automation.engine import variables
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.sites.cloudstack.api.client import CloudStack, connect, connect_by_environment
from tenantry.sites.cloudstack.api.errors import CloudStackError


@pytest.fixture
def api(site):
    return connect(site.settings).within(site.add_project("one")["id"])


def make_group(api, name="group"):
    return api.change("createAffinityGroup", projectid=api.project_id, name=name, type="host anti-affinity")


def test_a_list_has_every_page_whatever_length_the_site_allows(site, api):
    site.cloud.settings.default_page_size = 2
    for number in range(5):
        make_group(api, f"g{number}")
    with site.recording() as made:
        assert sorted(each["name"] for each in api.list("listAffinityGroups")) == [f"g{n}" for n in range(5)]
    assert [each["parameters"]["projectid"] for each in made] == [api.project_id] * 3


def test_what_a_project_owns_cannot_be_listed_without_one(site):
    with pytest.raises(AssertionError, match="hide"):
        connect(site.settings).list("listFirewallRules")


def test_a_read_is_repeated_but_a_change_never(site, api):
    with site.fault(request="listZones", status=503, times=2):
        assert api.list("listZones")
    with (
        site.fault(request="createAffinityGroup", effect="lose-reply"),
        site.recording() as made,
        pytest.raises(TemporaryError),
    ):
        make_group(api)
    assert len(made) == 1


def test_an_outage_does_not_read_as_a_refusal(site, api):
    with site.fault(request="listZones", status=503), pytest.raises(TemporaryError) as caught:
        api.list("listZones")
    assert re.fullmatch("CloudStack could not serve listZones: .* once it is back.", str(caught.value))
    assert any(re.search(each, str(caught.value)) for each in site.kind.transient_failures)


def test_a_change_that_was_throttled_is_sent_again(site, api):
    with site.fault(request="createAffinityGroup", status=429, times=3):
        make_group(api)
    assert len(api.list("listAffinityGroups")) == 1


def test_a_failed_job_gives_its_reason(site, api):
    with (
        site.fault(task="createAffinityGroup", message="no luck"),
        pytest.raises(CloudStackError, match="no luck"),
    ):
        make_group(api)


def test_a_job_that_never_ends_has_a_deadline(site, api, monkeypatch):
    monkeypatch.setattr(site, "settle", lambda: None)
    monkeypatch.setattr(site.cloud.jobs, "poll", lambda _: None)
    with pytest.raises(TenantryError, match=r"30 minutes for CloudStack .* \(createAffinityGroup\)"):
        make_group(api)


@pytest.mark.parametrize("quoted", [slice(None), slice(7, 90)])
def test_no_error_quotes_user_data(site, api, quoted):
    data = "c2VjcmV0" * 20
    with (
        site.fault(request="updateVirtualMachine", status=431, message=f"bad {data[quoted]}"),
        pytest.raises(CloudStackError) as caught,
    ):
        api.change("updateVirtualMachine", id="any", userdata=data)
    assert "bad [secret] (error 431)" in str(caught.value)
    site.forget_requests()


def test_a_wrong_key_and_a_wrong_path_each_get_their_remedy(site):
    with pytest.raises(CloudStackError, match="`secretKey`") as caught:
        CloudStack(site.endpoint, site.keys("operator")[0], "wrong").list("listZones")
    assert caught.value.code == "login-refused"
    with pytest.raises(CloudStackError, match="ends in /client/api"):
        CloudStack(f"{site.endpoint}/v2", *site.keys("operator")).list("listZones")


@pytest.mark.parametrize("value", ["secret ", 'se"cret', "sécret"])
def test_a_key_that_was_copied_wrongly_is_named(site, value):
    site.setenv(CLOUDSTACK_SECRET=value)
    with pytest.raises(InputError, match="CLOUDSTACK_SECRET has a space"):
        connect(site.settings)


def test_a_private_ca_is_trusted_only_by_the_sites_file_and_then_by_the_provider_too(site):
    ca_file = site.serve_tls()
    with site.recording() as made, pytest.raises(CloudStackError, match=r"not trusted.*`caFile`"):
        connect(site.settings).list("listZones")
    assert made == []
    site.configure(caFile=ca_file.name)
    assert connect(site.settings).list("listZones")
    trusted = variables.bundle_with(site.kind.credentials(site.settings).ca_file)
    site.setenv(CLOUDSTACK_ENDPOINT=site.endpoint, SSL_CERT_FILE=str(trusted))
    assert connect_by_environment(site.endpoint, "acme").list("listZones")


def test_https_to_the_plain_port_is_explained(site):
    site.configure(endpoint=site.endpoint.replace("http:", "https:"))
    with pytest.raises(CloudStackError, match="no TLS at that port"):
        connect(site.settings).list("listZones")


def test_the_provider_sends_no_key_to_another_endpoint_than_the_environments(site):
    site.setenv(CLOUDSTACK_ENDPOINT=f"{site.endpoint}/other")
    with pytest.raises(InputError, match="tenantry env acme"):
        connect_by_environment(site.endpoint, "acme")


def test_a_missing_library_gives_the_command_that_installs_it(site, monkeypatch):
    monkeypatch.setitem(sys.modules, "cs", None)
    with pytest.raises(InputError, match=r"pip install 'tenantry\[cloudstack\]'"):
        connect(site.settings)
