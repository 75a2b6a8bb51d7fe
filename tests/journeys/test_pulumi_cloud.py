"""Whose stacks the real Pulumi asks for, of a stand-in for the few routes of Pulumi Cloud that this takes."""

import re

import pytest

from tenantry.automation import batch
from tenantry.automation.engine.workspace import export, stack_in
from tenantry.fleet.loading.fleet import load_fleet
from tests.support import fleets, json_server
from tests.support.site import in_process as tenantry


class Cloud:
    def __init__(self):
        self.stacks, self.owners_asked_for = set(), set()

    def answer(self, method, url, headers, body):
        if url.path == "/api/user":
            return 200, {"githubLogin": "me", "organizations": [{"githubLogin": "platform"}]}
        if found := re.fullmatch(r"/api/stacks/([^/]+)/tenantry(?:/([^/]+)(/export)?)?", url.path):
            owner, name, is_export = found.groups()
            self.owners_asked_for.add(owner)
            if name is None:
                self.stacks |= {f"{owner}/{body['stackName']}"} if method == "POST" else set()
                return 200, {}
            if f"{owner}/{name}" in self.stacks:
                described = {"orgName": owner, "projectName": "tenantry", "stackName": name}
                return 200, {"version": 3, "deployment": {}} if is_export else described
        return 404, {"code": 404, "message": "Not Found"}


@pytest.mark.parametrize(("state", "owner"), [({}, "me"), ({"organization": "platform"}, "platform")])
def test_a_stack_belongs_to_the_organization_or_else_to_the_tokens_user(tmp_path, monkeypatch, state, owner):
    for name in ("PULUMI_ACCESS_TOKEN", "PULUMI_CONFIG_PASSPHRASE", "DC1_TOKEN"):
        monkeypatch.setenv(name, "user@pve!token=secret")
    cloud = Cloud()
    with json_server.serving(cloud.answer) as url:
        fleet = load_fleet(fleets.write(tmp_path, state={"backend": url, **state}))
        runner, tenant = batch.runner_for(fleet), fleet.tenant("acme")
        assert not runner.stored(tenant).exists
        with runner.workspace_for(tenant) as project:
            project.create_stack("acme")
        with runner.workspace_for(tenant) as project:
            assert export(stack_in(project, "acme"), secrets=False).exists
        assert runner.stored(tenant).exists
    assert (cloud.stacks, cloud.owners_asked_for) == ({f"{owner}/acme"}, {owner})
    advice = tenantry("env", "acme", "--fleet", tmp_path).stderr
    assert ("pulumi stack select --create platform/acme" in advice) == bool(state)
