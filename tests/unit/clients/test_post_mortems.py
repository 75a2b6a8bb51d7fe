"""A post-mortem is bounded in time, size and number, and holds no secret."""

import threading
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from tenantry.automation.engine import post_mortems
from tenantry.clients.backups import BackupStore
from tenantry.clients.post_mortems import KEPT, SECTION_CHARACTERS, PostMortemStore, gather
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.schema.backups import Backups
from tests.support import fleets


def redact(text):
    return text.replace("hunter2", "[secret]")


def test_each_source_gets_a_section_whether_it_answers_or_fails():
    def refused():
        raise TemporaryError("hunter2 was refused")

    text = gather({"log": lambda: "hunter2\x1b[2J\n", "object": lambda: {"a": 1}, "down": refused}, redact)
    assert text == (
        '== log\n[secret]?[2J\n\n== object\n{\n "a": 1\n}\n\n== down\nNot saved: [secret] was refused\n'
    )


def test_a_source_that_hangs_is_left_behind():
    ended = threading.Event()
    assert gather({"hangs": ended.wait}, redact, seconds=0) == "== hangs\nNot saved: no answer in time.\n"
    ended.set()


def test_a_long_section_keeps_its_end_and_no_half_of_a_secret():
    end = "x" * (SECTION_CHARACTERS - 3)
    text = gather({"log": lambda: f"{'y' * 10**6}hunter2{end}"}, redact)
    assert text == f"== log\n(Only the end is kept.)\net]{end}\n"


def test_only_the_newest_are_kept_and_none_passes_for_a_backup(tmp_path):
    settings, first = Backups.model_construct(folder=tmp_path), datetime(2030, 1, 1, tzinfo=UTC)
    (folder := tmp_path / "acme/post-mortems").mkdir(parents=True)
    (folder / "notes.txt").touch()
    store = PostMortemStore(settings, "acme")
    places = [store.put("acme-cp-1", first + timedelta(days=day), "text") for day in range(KEPT + 2)]
    assert sorted(map(str, folder.iterdir())) == [*places[2:], str(folder / "notes.txt")]
    assert BackupStore(settings, "acme").list_backups() == []


def test_one_that_cannot_be_stored_is_a_warning(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(blocked := tmp_path / "file"))
    blocked.touch()
    monkeypatch.setattr(post_mortems, "sources_for", lambda *_: {})
    runner, notes = SimpleNamespace(fleet=load_fleet(fleets.write(tmp_path))), []
    tenant, machine = runner.fleet.tenant("acme"), SimpleNamespace(name="acme-cp-1")
    assert post_mortems.save(runner, tenant, None, machine, notes.append) == ""
    assert notes[0].startswith("warning: no post-mortem of acme-cp-1 was saved: Cannot write")
