"""What the runner and the command line refuse or leave out for a rotation of the CAs."""

import json

import pytest

from tenantry.automation.cli.commands import rotate
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.automation.engine.unfinished_rotation import has_former_login
from tenantry.clients.talos.pki import KUBERNETES, ClusterSecrets
from tenantry.sites.state import StoredResource
from tests.support import fleets
from tests.support.fake_cluster.environment import secrets_of
from tests.support.site import in_process


def state(secrets, login):
    def holding(token, name, output, text):
        outputs = {output: {"plaintext": json.dumps(text)}}
        return StoredResource(f"urn:pulumi:acme::tenantry::{token}::{name}", token, True, outputs=outputs)

    kubeconfig = f"certificate-authority-data: {login.authority(KUBERNETES).crt}"
    return StoredStack(
        [
            holding("tenantry:talos:Secrets", "secrets", "bundle", secrets.text),
            holding("pulumi:providers:kubernetes", "management", "kubeconfig", "another cluster's"),
            holding("pulumi:providers:kubernetes", "tenant", "kubeconfig", kubeconfig),
        ]
    )


def test_the_login_is_a_former_one_from_the_new_cas_until_the_provider_has_them():
    old = ClusterSecrets(secrets_of("acme"))
    new = old.replaced_by(ClusterSecrets(secrets_of("new")))
    assert [has_former_login(state(*each)) for each in ((old, old), (new, old), (new, new))] == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize("names", [(), ("acme", "globex")])
def test_the_cas_of_a_whole_fleet_are_not_replaced_by_one_command(tmp_path, names):
    refused = in_process("rotate", "--ca", *names, "--fleet", fleets.write(tmp_path))
    assert refused.exit_code == 2 and "exactly one tenant" in refused.stderr


def test_the_history_says_that_a_run_was_for_new_cas(tmp_path, monkeypatch):
    causes = []
    monkeypatch.setattr(rotate, "_with_cas", lambda _, names: (list(names), [{}]))
    monkeypatch.setattr(rotate.single_pass, "assessor_for", lambda *_: None)
    monkeypatch.setattr(
        rotate.single_pass, "reconcile_all", lambda *given: causes.append(given[2].cause) or []
    )
    assert in_process("rotate", "--ca", "acme", "--yes", "--fleet", fleets.write(tmp_path)).exit_code == 0
    assert causes == ["new CAs were asked for"]
