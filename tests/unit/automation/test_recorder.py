"""What the recorder keeps of the engine's messages."""

from types import SimpleNamespace

from pulumi.automation import DiagnosticEvent, EngineEvent

from tenantry.automation.engine.events import Recorder
from tenantry.fleet.plan.effects import Effect

URN = "urn:pulumi:acme::tenantry::tenantry:index:TenantCluster$tenantry:talos:Rollout::nodes"


def test_a_tenants_secret_is_hidden_in_an_error_and_hides_no_effect():
    recorder = Recorder(listener=None)
    recorder.conceal = lambda text: text.replace("disruptive", "[secret]")
    for severity, message in (
        ("info", "disruptive: rebooted"),
        ("error", "the password disruptive is wrong"),
    ):
        recorder(EngineEvent(0, 0, diagnostic_event=DiagnosticEvent(message, "never", severity, urn=URN)))
    assert recorder.effects == [Effect("rebooted", True)]
    assert recorder.errors == ["the password [secret] is wrong"]


def test_each_message_is_concealed_once():
    notes = []
    recorder = Recorder(SimpleNamespace(note=notes.append))
    recorder.conceal = lambda text: text.replace("secret", "[secret]")
    for severity in ("warning", "info"):
        recorder(EngineEvent(0, 0, diagnostic_event=DiagnosticEvent("a secret", "never", severity, urn=URN)))
    recorder.warn("its secret")
    assert recorder.warnings == ["a [secret]", "its [secret]"]
    assert notes == ["warning: a [secret]", "a [secret]", "warning: its [secret]"]
