"""How the patch that Talos refuses is found among many. test_machine_configs.py asks the real talosctl."""

import pytest

from tenantry.clients.talos import patch_validation
from tenantry.clients.talos.config import ConfigError, Generator
from tenantry.fleet.errors import FileError
from tests.support import fleets


@pytest.mark.parametrize(
    ("count", "bad"), [(1, 0), (10, 0), (11, 0), *((200, n) for n in (0, 77, 189, 190, 191, 199))]
)
def test_the_culprit_is_found_in_few_runs_of_talosctl(tmp_path, monkeypatch, count, bad):
    runs = []

    def machine_config(self, node, patches, **options):
        runs.append(len(patches))
        if '{"bad": true}' in patches:
            raise ConfigError(node, "unknown keys")

    monkeypatch.setattr(patch_validation, "new_secrets", lambda contract: None)
    monkeypatch.setattr(Generator, "machine_config", machine_config)
    tenant = fleets.tenant(tmp_path, patches=[{"bad": index == bad} for index in range(count)])
    with pytest.raises(FileError, match=rf"patches\[{bad}\]: Talos refuses"):
        patch_validation.validate_patches(fleets.plan(tenant).cluster)
    assert len(runs) < 20
