import pytest

from tenantry.automation.smoke_test.execution import execute
from tenantry.automation.smoke_test.notes import NoteFilter


@pytest.fixture(autouse=True)
def keep_signal_handlers(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)


def test_a_warning_is_shown_once_in_a_test_and_progress_every_time(capsys):
    def work(recorder):
        recorder.warn("it is host-local")
        recorder.note("draining")
        recorder.note("Resource scheduled for deletion")
        return "done"

    shows, log = NoteFilter(lambda: ""), []
    for step in ("create", "resize"):
        execute(step, work, str, shows, log.append)
    assert log == ["warning: it is host-local", "draining", "draining"]
    assert capsys.readouterr().err.count("host-local") == 1


@pytest.mark.parametrize(
    ("claim", "volumes", "shown"),
    [("0123", ["0123"], False), ("0123", ["0123", "older"], True), ("0123", [], True), ("", ["older"], True)],
)
def test_only_a_warning_about_the_tests_own_volume_is_left_out(claim, volumes, shown):
    note = "\n".join(["warning: These volumes stay:", *(f"  - pvc-{each}" for each in volumes)])
    assert NoteFilter(lambda: claim)(note) is shown
