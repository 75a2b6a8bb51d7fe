"""A rotation's edits against the real talosctl: each is valid, and the last leaves no drift."""

import pytest
import yaml

from tenantry.clients.talos import talosctl
from tenantry.clients.talos.config import Generator, new_secrets
from tenantry.clients.talos.pki import KUBERNETES, TALOS
from tenantry.clients.talos.talosctl import FileArgument
from tenantry.provider.rotation.phases import LiveConfig, Phase


@pytest.mark.parametrize("control_plane", [True, False])
def test_the_edited_config_is_the_one_that_the_new_secrets_give(programs, control_plane):
    def generated(secrets):
        generator = Generator(secrets, "acme", "https://127.0.0.2:6443", "v1.12", "1.34.3")
        return generator.machine_config("node", [], control_plane=control_plane, platform="nocloud")

    old = new_secrets("v1.12")
    new, config = old.replaced_by(new_secrets("v1.12")).settled(), generated(old)
    for phase in list(Phase)[1:]:
        for authority in (TALOS, KUBERNETES):
            config = LiveConfig(config).at(phase, authority, old, new)
        checked = talosctl.run("validate", "--strict", "--mode=cloud", "--config", FileArgument(config))
        assert checked.ok, checked.reason
    assert list(yaml.safe_load_all(config)) == list(yaml.safe_load_all(generated(new)))
    assert all(old.authority(each).key not in new.text for each in (TALOS, KUBERNETES))
