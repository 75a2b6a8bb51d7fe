"""What each login can reach, by the real services' own policies."""

import re
import shlex
import time

import pytest
import yaml

from tenantry.fleet.errors import TenantryError
from tenantry.sites.openstack.api import client
from tenantry.sites.openstack.plan import names
from tenantry.sites.openstack.plan.collections import VOLUME
from tenantry.sites.openstack.resources import on_site
from tests.support.openstack_site import ignore, keystone_behind_tls

pytestmark = pytest.mark.engine


def failures(report):
    return {each.code for each in report.findings if each.severity == "failed"}


def test_one_tenants_credentials_reach_nothing_of_anothers(openstack):
    openstack.enable_controllers()
    acme, globex = (openstack.make_live(name, id=number) for number, name in enumerate(["acme", "globex"], 1))
    volume = globex.login("csi").create("block-storage", "/volumes", "volume", size=1)
    theirs = [
        ("compute", f"/servers/{openstack.servers('tenantry-globex')['globex-cp-1']['id']}"),
        ("network", f"/v2.0/ports/{globex.ports['globex-cp-1'].object_id}"),
        ("network", f"/v2.0/security-groups/{globex.group.object_id}"),
        ("image", f"/v2/images/{globex.image_id}"),
        ("block-storage", f"/volumes/{volume['id']}"),
    ]
    assert {globex.login("csi").ask(service, "GET", path).status_code for service, path in theirs} == {200}
    for role in ("provisioner", "ccm", "csi"):
        login = acme.login(role)
        answers = {
            login.ask(service, method, path).status_code
            for service, path in theirs
            for method in ("GET", "DELETE")
        }
        assert answers <= {403, 404}
        further = {"application_credential": {"name": "further"}}
        assert (
            login.ask(
                "identity", "POST", f"/users/{login.user_id}/application_credentials", further
            ).status_code
            == 403
        )
    own = f"/servers/{openstack.servers('tenantry-acme')['acme-cp-1']['id']}"
    assert [acme.login("ccm").ask("compute", each, own).status_code for each in ("GET", "DELETE")] == [
        200,
        403,
    ]

    assert failures(openstack.audit("acme")) == set()
    (role,) = openstack.admin.call("identity", "GET", "/roles?name=reader")["roles"]
    project, user = openstack.projects()["tenantry-globex"], acme.login("csi").user_id
    grant = f"/projects/{project}/users/{user}/roles/{role['id']}"
    openstack.admin.call("identity", "PUT", grant)
    assert failures(openstack.audit("acme")) == {"beyond-scope"}
    assert failures(openstack.audit("globex")) == {"foreign-object"}


def test_audit_names_a_role_that_a_failed_run_left_with_the_user(openstack):
    openstack.admin.create("identity", "/roles", "role", name="left over")
    acme = openstack.declared("acme", id=1)
    acme.make_scope()
    assert "beyond-scope" not in failures(openstack.audit("acme"))
    acme.project(roles=["member", "left over"]).create(ignore)
    (found,) = (each for each in openstack.audit("acme").findings if each.code == "beyond-scope")
    assert "the role left over" in found.message
    openstack.openstack(*shlex.split(*found.commands)[1:])
    assert "beyond-scope" not in failures(openstack.audit("acme"))
    assert acme.login(names.PROVISIONER).ask("compute", "GET", "/servers").status_code == 200


def test_a_namesake_cannot_delete_the_volumes_that_a_destroyed_tenant_left(openstack):
    openstack.enable_controllers()
    acme = openstack.declared("acme", id=1)
    acme.make_scope()
    login, fields = acme.login("provisioner"), {"size": 1, "metadata": {names.VOLUME_CLUSTER: "acme"}}
    volume = login.create("block-storage", "/volumes", "volume", **fields)
    login.wait_for("block-storage", f"/volumes/{volume['id']}", "available")
    acme.stored_record.delete(ignore)
    acme.project().delete(ignore)
    openstack.write_tenant("acme", id=2)
    with openstack.no_writes(), pytest.raises(TenantryError, match="was left by a tenant with id 1"):
        openstack.kind.kept_volumes(openstack.tenant("acme"), None, delete=True)
    assert len(openstack.kind.kept_volumes(acme.plan.tenant, None, delete=True)) == 1
    assert "tenantry-acme" not in openstack.projects()


def test_a_catalog_without_cinder_is_not_taken_for_a_project_without_volumes(openstack, monkeypatch):
    said, acme = [], openstack.declared("acme", id=1)
    acme.project().create(ignore)
    # The next login finds no Cinder.
    monkeypatch.delitem(client._SERVICES, VOLUME)
    monkeypatch.setattr(on_site, "_sessions", [])
    acme.project().delete(said.append)
    assert "tenantry-acme" in openstack.projects() and "no Cinder" in said[-1]
    openstack.kind.kept_volumes(acme.plan.tenant, None, delete=True)
    assert "tenantry-acme" not in openstack.projects()


def test_a_login_that_can_only_read_plans_the_same(openstack, acme):
    planned = openstack.plan("acme")
    openstack.configure(cloud="reader")
    with openstack.no_writes():
        assert openstack.plan("acme", to_write=False).site_settings == planned.site_settings


def test_each_fault_of_a_login_is_told_apart_and_reported_once(openstack, tmp_path):
    def failure():
        (found,) = (each for each in openstack.diagnose("acme").findings if each.severity == "failed")
        return found.message

    openstack.configure(cloud="reader")
    with pytest.raises(TenantryError, match=r"refused POST.*can only read"):
        openstack.declared("acme", id=1).project().create(ignore)
    with openstack.fault(request="/flavors", status=503):
        assert re.search(r"OpenStack failed at GET.*try again later", failure())
    openstack.configure(region="regionone")
    assert re.search(r"no public Nova in regionone.*has RegionOne", failure())
    wrong = {"auth": openstack.clouds["admin"]["auth"] | {"password": "not the password"}}
    (file := tmp_path / "wrong.yaml").write_text(yaml.safe_dump({"clouds": {"mine": wrong}}))
    openstack.configure(cloud="mine", cloudsFile=str(file))
    assert failure().endswith(f"password, project and domains of the cloud mine in {file}.")
    file.write_text(file.read_text().replace("/identity", "/dashboard"))
    with pytest.raises(TenantryError, match="Check that this is Keystone's address"):
        openstack.plan("acme")


def test_a_private_ca_is_trusted_only_if_fleet_yaml_or_clouds_yaml_names_it(openstack):
    openstack.write_tenant("acme", id=1)
    with keystone_behind_tls(openstack) as ca_file:
        assert openstack.plan("acme").access.ca == ca_file.read_text()
        openstack.configure(caFile=None)
        with pytest.raises(TenantryError, match=r"certificate of https://\S+ is not trusted.*`caFile`"):
            openstack.plan("acme")
        with openstack.editing(openstack.settings.clouds_file) as file:
            file["clouds"]["admin"]["cacert"] = ca_file.name
        assert openstack.declared("acme").project().create(ignore).read().drift == []


def test_a_members_login_is_not_taken_for_an_administrators(openstack):
    openstack.configure(cloud="project-a")
    with pytest.raises(TenantryError, match="lacks the role admin"):
        openstack.declared("acme", id=1)
    openstack.configure(cloud=None, tenants={"acme": {"cloud": "admin"}})
    with pytest.raises(TenantryError, match="reaches every project"):
        openstack.plan("acme")


def test_a_given_project_holds_one_tenant_and_outlasts_it(openstack):
    openstack.enable_controllers()
    openstack.configure(
        cloud=None, tenants={"acme": {"cloud": "project-a"}, "globex": {"cloud": "project-a-reader"}}
    )
    acme = openstack.make_live("acme", id=1)
    assert acme.plan.credentials == {}
    assert "credential-shared" in [each.code for each in openstack.audit("acme").findings]
    openstack.write_tenant("globex", id=2)
    with pytest.raises(TenantryError, match="its project holds objects of acme"):
        openstack.plan("globex", to_write=False)
    with pytest.raises(TenantryError, match="can only read"):
        openstack.plan("globex")
    openstack.write_tenant("acme", id=1, pools={"general": {"count": 10}})
    with pytest.raises(TenantryError, match="from 1 to 11 of `instances`, but its quota is 10"):
        openstack.plan("acme")
    acme.stored_record.delete(ignore)
    assert openstack.holdings("project-a") == {} and "project-a" in openstack.projects()


def test_a_login_that_octavia_refuses_can_do_without_it_unless_its_tenant_has_used_it(openstack):
    openstack.configure(cloud=None, octavia=None, tenants={"acme": {"cloud": "project-a"}})
    with_octavia = openstack.declared("acme", id=1).record()
    with openstack.fault(request="/lbaas/", status=403):
        with pytest.raises(TenantryError, match=r"load-balancer_member.*`octavia: false`"):
            openstack.plan("acme")
        openstack.configure(octavia=False)
        record = openstack.declared("acme").record().create(ignore)
        assert openstack.plan("acme").cluster.private_vip
        record.delete(ignore)
        with pytest.raises(TenantryError, match=r"/lbaas/.*HTTP 403") as refusal:
            with_octavia.create(ignore).delete(ignore)
    (remedy,) = openstack.kind.remedies(openstack.tenant("acme"), str(refusal.value))
    assert "load-balancer_member" in remedy


def test_a_members_password_gives_each_controller_a_credential_of_its_own(openstack, tmp_path):
    user = openstack.login("project-a").user_id
    openstack.admin.call("identity", "PATCH", f"/users/{user}", {"user": {"password": "0123456789"}})
    auth = f"auth_url: '{openstack.admin.auth['auth_url']}', username: project-a, project_name: project-a"
    (tmp_path / "clouds.yaml").write_text(f"clouds: {{mine: {{auth: {{{auth}}}}}}}")
    (tmp_path / "secure.yaml").write_text("clouds: {mine: {auth: {password: 0123456789}}}")
    openstack.enable_controllers()
    openstack.configure(
        cloud=None, cloudsFile=str(tmp_path / "clouds.yaml"), tenants={"acme": {"cloud": "mine"}}
    )
    # A new password revokes any token of the same second.
    time.sleep(1)
    openstack.declared("acme", id=1).make_scope()
    reach = {each.holder: each.privileges for each in openstack.audit("acme").reach}
    assert reach.keys() == {"acme-provisioner-0", "acme-ccm-0", "acme-csi-0"}
    assert reach["acme-ccm-0"] == ("reader",)
