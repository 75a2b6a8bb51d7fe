"""What the recorder keeps of the engine's messages."""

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
