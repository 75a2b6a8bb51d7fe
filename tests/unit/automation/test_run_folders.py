"""Nothing of a run outlives it, and a run that lives is left alone."""

import os
import subprocess
import sys
import tempfile

import pytest

from tenantry.automation.engine import run_folders, workspace

HOLDER = """
import sys
from tenantry.automation.engine import run_folders

run_folders._watch_this_process = lambda: None
with run_folders.new() as folder:
    print(folder, flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def plugin_of(folder):
    return subprocess.Popen(["sleep", "600"], env={**os.environ, run_folders.VARIABLE: str(folder)})


def test_a_run_keeps_its_folder_until_it_ends_and_takes_its_processes_with_it():
    with run_folders.new() as folder:
        plugin = plugin_of(folder)
        run_folders.clear_abandoned()
        assert (folder.exists(), plugin.poll()) == (True, None)
    assert (folder.exists(), plugin.wait(60) < 0) == (False, True)


def test_another_process_clears_a_run_only_once_that_has_been_killed(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder:
        plugin = plugin_of(holder.stdout.readline().strip())
        run_folders.clear_abandoned()
        assert (len(list(tmp_path.iterdir())), plugin.poll()) == (1, None)
        holder.kill()
    run_folders.clear_abandoned()
    assert (list(tmp_path.iterdir()), plugin.wait(60) < 0) == ([], True)


def test_the_engines_search_for_plugins_finds_no_package(tmp_path):
    workspace.skip_plugin_discovery(tmp_path)
    command = [sys.executable, "-m", "pip", "list", "-v", "--format", "json"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout == "[]\n"
