"""The resource that keeps a tenant's secrets, as the engine drives it."""

from types import SimpleNamespace

import pytest
from pulumi.runtime.proto import provider_pb2 as messages
from pydantic import SecretStr

from tenantry.fleet.errors import TenantryError
from tenantry.provider import server, wire

URN = "urn:pulumi:acme::tenantry::tenantry:talos:SecretValues::secret-values"


class Engine:
    def __init__(self):
        self.said, self.stored = [], None
        self._provider = server.Provider(SimpleNamespace(Log=lambda line: self.said.append(line.message)))

    def abort(self, _, message):
        raise RuntimeError(message)

    def run(self, given, sources=None, release="one", preview=False):
        """Returns the outputs that the program would get. `given` is None in a pull request's preview."""
        inputs = {"sources": sources or dict.fromkeys(given, "fleet.yaml"), "releases": {"app": release}}
        inputs |= {"given": {name: SecretStr(each) for name, each in given.items()}} if given else {}
        news, outputs, provider = wire.encode(inputs), self.stored, self._provider
        if self.stored is None:
            request = messages.CreateRequest(urn=URN, properties=news, preview=preview)
            outputs = provider.Create(request, self).properties
        elif provider.Diff(messages.DiffRequest(urn=URN, olds=self.stored, news=news), self).diffs:
            request = messages.UpdateRequest(urn=URN, olds=self.stored, news=news, preview=preview)
            outputs = provider.Update(request, self).properties
        self.stored = self.stored if preview else outputs
        return SimpleNamespace(**wire.decode(outputs))


@pytest.fixture
def engine():
    engine = Engine()
    engine.run({"a": "hunter2", "b": "b"})
    return engine


SOURCES = {"a": "fleet.yaml", "b": "fleet.yaml"}


def test_only_a_changed_secret_gets_a_revision_and_the_preview_foretells_it(engine):
    assert engine.run({"a": "hunter2", "b": "b"}).revisions == {}
    foretold = engine.run({"a": "hunter3", "b": "b"}, preview=True)
    assert foretold == engine.run({"a": "hunter3", "b": "b"})
    assert (foretold.revisions, engine.said) == ({"a": 1}, ["planned: the secret a has another value\n"])
    assert "hunter" not in repr(foretold)


def test_a_secret_that_comes_back_never_has_a_revision_that_it_had(engine):
    engine.run({"a": "one", "b": "b"})
    assert engine.run({"b": "b"}).values.keys() == {"b"}
    assert engine.run({"a": "two", "b": "b"}).revisions == {"a": 2}


def test_a_secret_that_only_the_settings_in_force_still_need_keeps_its_value(engine):
    seen = engine.run({"b": "b"}, SOURCES | {"a": ""})
    assert (seen.values["a"], seen.revisions) == (SecretStr("hunter2"), {})
    with pytest.raises(RuntimeError, match="need the secret c"):
        engine.run({"b": "b"}, SOURCES | {"c": ""})


def test_a_file_that_is_only_encrypted_anew_changes_no_revision(engine):
    assert engine.run({"a": "hunter2", "b": "b"}, SOURCES | {"a": "other"}).revisions == {}


def test_a_pull_request_that_changes_nothing_sees_the_stored_values(engine):
    seen = engine.run(None, SOURCES, preview=True)
    assert (seen.values["a"], seen.revisions, seen.withheld_from) == (SecretStr("hunter2"), {}, [])


def test_a_pull_request_gets_no_value_for_what_it_changes(engine):
    assert engine.run(None, SOURCES, release="two", preview=True).withheld_from == ["app"]
    seen = engine.run(None, SOURCES | {"a": "other"}, preview=True)
    assert (seen.values.keys(), seen.revisions) == ({"b"}, {"a": 1})
    assert Engine().run(None, SOURCES, preview=True).values == {}


def test_a_pull_requests_files_are_never_applied(engine):
    with pytest.raises(RuntimeError, match="can only be previewed"):
        engine.run(None, SOURCES, release="two")


def test_a_node_that_quotes_a_secret_does_not_show_it(monkeypatch):
    def create(progress):
        progress("it said hunter2-hunter2")
        raise TenantryError("it refused hunter2-hunter2")

    monkeypatch.setattr(server, "_stored", lambda *_: SimpleNamespace(create=create))
    engine, properties = Engine(), wire.encode({"secret_values": {"a": SecretStr("hunter2-hunter2")}})
    with pytest.raises(RuntimeError, match=r"it refused \[secret\]"):
        engine._provider.Create(messages.CreateRequest(urn=URN, properties=properties), engine)
    assert engine.said == ["it said [secret]"]
