"""What a run makes of the pods that test a management cluster's NetworkPolicy."""

import time

import pytest

from tenantry.clients.hosted import isolation
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.schema.hosting import Hosting
from tests.support import fleets


class Management:
    """Keeps objects by kind and name. Its target runs, its witness succeeds, and its prober ends as told."""

    def __init__(self, exit_code):
        self.exit_codes = {"witness": 0, "prober": exit_code}
        self.held, self.commands = {}, {}

    def objects(self, *_, **__):
        return []

    def get(self, manifest):
        return self.held.get((manifest["kind"], manifest["metadata"]["name"]))

    def create(self, manifest):
        status = {"phase": "Running", "podIP": "127.0.0.9"}
        for container in manifest["spec"].get("containers", ()):
            self.commands[container["name"]] = container["command"]
            if (code := self.exit_codes.get(container["name"])) is not None:
                state = {"terminated": {"exitCode": code, "message": "its last words"}}
                status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": [{"state": state}]}
        self.held[manifest["kind"], manifest["metadata"]["name"]] = {**manifest, "status": status}

    def delete(self, manifest):
        del self.held[manifest["kind"], manifest["metadata"]["name"]]


def prove(management):
    hosting = Hosting.model_validate(fleets.HOSTING)
    isolation.prove_enforcement(management, "acme", hosting, time.time() + 60, lambda _: None)


def test_the_prober_also_tries_its_node_and_the_api_and_nothing_is_left():
    prove(management := Management(0))

    assert {"--host=127.0.0.9", "--node=$(NODE_IP)", "--api"} <= set(management.commands["prober"])
    assert management.held == {}


@pytest.mark.parametrize(
    ("exit_code", "words", "is_a_breach"),
    [
        (isolation.NOT_ENFORCED, "does not enforce NetworkPolicy: in hosted-acme", True),
        (isolation.REACHES_NODE, "own node: in hosted-acme", True),
        (isolation.REACHES_API, "cluster-wide rules", True),
        (137, "is unknown, since .* its last words", False),
    ],
)
def test_a_prober_that_fails_refuses_the_cluster_and_nothing_is_left(exit_code, words, is_a_breach):
    with pytest.raises(TenantryError, match=words) as raised:
        prove(management := Management(exit_code))

    assert isinstance(raised.value, isolation.NotEnforcedError) == is_a_breach
    assert management.held == {}
