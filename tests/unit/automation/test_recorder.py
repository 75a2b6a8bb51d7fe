"""What the recorder keeps of the engine's messages."""

from types import SimpleNamespace

import pytest
from pulumi.automation import DiagnosticEvent, EngineEvent, OpType, ResourcePreEvent, StepEventMetadata

from tenantry.automation.engine.events import Recorder
from tenantry.fleet.plan.effects import Effect

URN = "urn:pulumi:acme::tenantry::tenantry:index:TenantCluster$tenantry:talos:Rollout::nodes"
UNREAD = 'E0102 03:04:05.811956    3142 request.go:1360] "Unexpected error when reading response body" '
FORBIDDEN = 'Retry #0; creation failed: services "acme-web-1" is forbidden: '
NO_RIGHT = FORBIDDEN + 'User "system:serviceaccount:tenantry:previewer" cannot patch resource "services"'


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


@pytest.mark.parametrize(
    ("message", "is_preview", "is_shown"),
    [
        (NO_RIGHT, True, False),
        (NO_RIGHT, False, True),
        (FORBIDDEN + "exceeded quota: tenant", True, True),
        (UNREAD + 'err="context canceled"', False, False),
        (UNREAD + 'err="unexpected EOF"', False, True),
        ("Skipping await logic", False, False),
        ("Resource scheduled for deletion", False, False),
    ],
)
def test_the_kubernetes_plugin_is_heard_only_when_something_is_wrong(message, is_preview, is_shown):
    notes = []
    recorder = Recorder(SimpleNamespace(note=notes.append))
    step = StepEventMetadata(OpType.SAME, URN, "tenantry:talos:Rollout", provider="")

    recorder(EngineEvent(0, 0, resource_pre_event=ResourcePreEvent(step, planning=is_preview)))
    recorder(EngineEvent(1, 0, diagnostic_event=DiagnosticEvent(message, "never", "info", urn=URN)))

    assert notes == ([message] if is_shown else [])
