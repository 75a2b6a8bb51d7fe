"""hcloud-go, which Hetzner wrote against its real API, reads and changes the simulator."""

import json

import pytest

from tenantry.sandbox.sites.hetzner.model.catalogue import SERVER_TYPES
from tests.hcloud_go import build
from tests.support.site import run

# Its first run compiles Go.
pytestmark = pytest.mark.engine


def test_it_understands_every_answer_in_the_life_of_a_server(hetzner):
    project = hetzner.project("acme")
    # So that an action ends only when the client waits for it, however slow this machine is.
    hetzner.cloud.actions.seconds = 600

    with (
        hetzner.fault(task="reset_server"),
        hetzner.fault(request="POST /networks$", message="conflict", times=2),
    ):
        done = run(build.install(), hetzner.endpoint, project.token, project.read_only_token)

    retired, on_sale = [False, True], [True, False]
    assert json.loads(done.stdout) == {
        "zone": "eu-central",
        "offers": dict.fromkeys(["fsn1", "nbg1", "hel1", "sin"], retired) | {"ash": on_sale, "hil": on_sale},
        "price": ["EUR", "7.5000000000"],
        "rateLimit": 3600,
        "serverTypes": len(SERVER_TYPES),
        "gateway": "10.0.0.1",
        "rule": ["50000", "198.51.100.0/24"],
        "made": "off",
        "service": [443, 30443, "10s"],
        "targets": [1, True, "unknown"],
        "balancer": [True, "10.0.1.1"],
        "volume": [20, "available", True],
        "server": {
            "isSame": True,
            "status": "running",
            "location": "hel1",
            "size": ["cx33", 4, 40],
            "public": [True, True],
            "private": "10.0.1.10",
            "group": "apart",
            "attached": [1, 1, 1],
        },
        "tooEarly": "locked",
        "sameTarget": "target_already_defined",
        "resizeWhileOn": "server_not_stopped",
        "readOnly": "token_readonly",
        "stranger": "unauthorized",
        "sameName": "uniqueness_error",
        "inUse": "resource_in_use",
        "protected": "protected",
        "invalidField": "name",
        "failedAction": "action_failed",
        "freedAddress": ["unassigned", 0],
        "isGone": True,
    }
    assert not any([project.servers, project.primary_ips, project.volumes, project.load_balancers])
