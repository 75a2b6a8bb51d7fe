import os
from pathlib import Path

import pytest

from tenantry.components.releases import PACKAGE, portable_path
from tenantry.fleet.errors import InputError

CHART = PACKAGE / "charts/manifests"


def test_the_link_is_made_although_a_killed_run_has_left_its_draft(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(".tenantry").mkdir()
    Path(f".tenantry/components.{os.getpid()}").symlink_to("elsewhere")
    assert Path(portable_path(CHART)).samefile(CHART)
    assert [each.name for each in Path(".tenantry").iterdir()] == ["components"]


def test_a_folder_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(".tenantry").touch()
    with pytest.raises(InputError, match=r"Cannot write .*components: .* Run from a writable folder"):
        portable_path(CHART)
