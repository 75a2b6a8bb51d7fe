"""Which stacks a new stack's passphrase is tried on. A journey does the same with the real Pulumi."""

import json
import os
from types import SimpleNamespace

import pytest

from tenantry.automation.engine.state import passphrases
from tenantry.automation.engine.state.backend import Backend
from tenantry.fleet.errors import InputError
from tenantry.fleet.schema.values import SecretRef


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Takes each stack's passphrase, oldest first, or None for a damaged one. Returns the stacks read."""
    monkeypatch.setenv("PASSPHRASE", "right")
    monkeypatch.setattr(passphrases, "opens", lambda typed, salt: typed == salt if salt else None)
    backend = Backend(f"file://{tmp_path}", SecretRef(env="PASSPHRASE"))

    def check(stacks, tenants=()):
        read = []

        def export(command, *_):
            read.append(command[-1])
            provider = stacks[command[-1]] and {"state": {"salt": stacks[command[-1]]}}
            return SimpleNamespace(stdout=json.dumps({"deployment": {"secrets_providers": provider}}))

        for age, name in enumerate(stacks):
            path = backend.checkpoints_of(name)[age % 2]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            os.utime(path, (age, age))
        project = SimpleNamespace(
            env_vars={}, pulumi_home="", work_dir="", pulumi_command=SimpleNamespace(run=export)
        )
        passphrases.require_shared(backend, project, tenants)
        return read

    return check


OTHERS = {f"other{number}": "another" for number in range(20)}


def test_only_the_newest_few_are_tried(check):
    with pytest.raises(InputError, match=r"tried: other19, .*other12\)"):
        check(OTHERS)


def test_the_fleets_own_stacks_go_first_and_a_success_is_remembered(check):
    assert check({"acme": "right", **OTHERS}, tenants=["acme"]) == ["acme"]
    assert check(OTHERS) == []


def test_a_stack_without_a_passphrase_refuses_none(check):
    assert (check({}), check({"acme": None})) == ([], ["acme"])


def test_on_pulumi_cloud_only_the_organizations_stacks_are_tried_and_the_fleets_go_first(monkeypatch):
    monkeypatch.setenv("PASSPHRASE", "right")
    monkeypatch.setattr(passphrases, "opens", lambda typed, salt: typed == salt)
    stacks = {"a/acme": "right", **{f"a/{name}": each for name, each in OTHERS.items()}, "b/acme": "another"}

    def pulumi(_project, *command):
        if command[1] == "ls":
            owner = command[command.index("--organization") + 1] if "--organization" in command else ""
            return [{"name": name} for name in stacks if name.startswith(owner)]
        return {"deployment": {"secrets_providers": {"state": {"salt": stacks[command[-1]]}}}}

    def check(organization):
        backend = Backend("https://cloud.example", SecretRef(env="PASSPHRASE"), organization=organization)
        passphrases.require_shared(backend, None, ["acme"])

    monkeypatch.setattr(passphrases, "_pulumi", pulumi)
    check("a")
    with pytest.raises(InputError, match=r"tried: b/acme\)"):
        check("b")
