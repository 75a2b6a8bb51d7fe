"""What `doctor` says about a Node that is absent."""

import pytest

from tenantry.fleet.health.diagnosis import TalosState, diagnose_absent_node
from tenantry.fleet.health.readiness import ExpectedNode


@pytest.mark.parametrize(("is_known", "symptom"), [(True, "has not joined"), (False, "is not Ready")])
def test_a_node_is_said_not_to_have_joined_only_if_kubernetes_could_be_asked(is_known, symptom):
    expected = ExpectedNode("acme-general-1", "192.0.2.10", True)
    finding = diagnose_absent_node(
        expected, None, TalosState(unreachable_reason="it does not answer"), is_known=is_known
    )
    assert finding.code == "node-unreachable"
    assert finding.message.startswith(f"Node acme-general-1 {symptom}: it does not answer")
