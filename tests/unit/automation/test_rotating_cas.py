"""What the runner and the command line refuse or leave out for a rotation of the CAs."""

import json

import pytest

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
