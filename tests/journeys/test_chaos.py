"""`make chaos`: a kill or a fault at each of these points, a tenant of its own each time.

The seed moves each kill within its step, and decides whether the runner's watcher dies too.
"""

import itertools
import os
import random

import pytest

from tests.support.chaos import COMMANDS, Victim
from tests.support.site import started

pytestmark = pytest.mark.chaos

KILLS = {
    "create": [
        *("creating Secrets", "creating Storage", "creating Pool", "creating Namespace", "creating Token"),
        *("creating ACL", "creating Image", "creating VM", "creating Firewall", "creating Rollout"),
        *(
            "bootstrapping",
            "creating Release proxmox-csi-node",
            "creating Release ccm",
            "created Release csi-",
        ),
    ],
    "update": ["updating Pool", "creating VM", "updating Rollout", "updating Release", "deleting VM"],
    "destroy": [
        "deleting Release",
        "deleting Namespace",
        "deleting VM",
        "deleting Token",
        "deleting Pool",
        "deleting Storage",
    ],
}
LOCK_TIMEOUT = "cfs-lock 'file-user_cfg' error: got lock request timeout"
FAULTS = [
    ("create", {"request": "^(POST|PUT) /(pools|access|storage)", "message": LOCK_TIMEOUT, "times": 12}),
    (
        "create",
        {"request": "^(POST|PUT) /(pools|access/(users|acl)|storage)", "effect": "lose-reply", "times": 12},
    ),
    ("create", {"request": "POST .*/(qemu|download-url|start)$", "effect": "lose-reply", "times": 6}),
    ("create", {"request": "/nodes/.*/qemu", "status": 595, "message": "No route to host", "times": 10}),
    ("create", {"task": "qmstart", "message": "start failed: QEMU exited with code 1", "times": 8}),
    ("create", {"task": "download", "message": "download failed: exit code 4", "times": 2}),
    ("create", {"task": "resize", "message": "command 'lvextend' failed", "times": 4}),
    ("update", {"task": "resize", "message": "command 'lvextend' failed", "times": 4}),
    ("update", {"request": "DELETE .*/qemu/", "effect": "lose-reply", "times": 1}),
    ("destroy", {"request": "^(DELETE|PUT) ", "status": 503, "message": "Service Unavailable", "times": 12}),
    ("destroy", {"task": "qmdestroy", "message": "can't lock file - got timeout", "times": 2}),
]
numbers = itertools.count(1)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with started(tmp_path_factory.mktemp("chaos")) as site:
        yield site


@pytest.fixture
def victim(site):
    return Victim(site, next(numbers))


@pytest.fixture
def dice(request):
    return random.Random(f"{os.environ.get('CHAOS_SEED', '1')} {request.node.name}")


@pytest.mark.parametrize(
    ("phase", "line"), [(phase, line) for phase, lines in KILLS.items() for line in lines]
)
def test_a_killed_run_is_finished(victim, dice, phase, line):
    victim.prepare(phase)
    victim.kill(phase, line, dice.uniform(0, 0.4), with_its_watcher=dice.random() < 0.5)
    victim.converge(phase)


@pytest.mark.parametrize("line", ["creating Pool", "creating Image", "creating VM", "creating Release ccm"])
def test_a_killed_create_can_be_destroyed(victim, dice, line):
    victim.prepare("create")
    victim.kill("create", line, dice.uniform(0, 0.4))
    victim.converge("destroy")


def test_a_vm_that_a_killed_run_made_goes_when_it_is_no_longer_wanted(site, victim):
    site.write_tenant(victim.name, id=victim.number, pools={"general": {"count": 1}, "extra": {}})
    with site.fault(task="qmstart", effect="delay", delay=5):
        victim.kill("create", f"creating VM {victim.name}-extra-1", 3)
    victim.prepare("create")
    victim.converge("create")


@pytest.mark.parametrize(
    ("phase", "fault"), FAULTS, ids=lambda each: each if isinstance(each, str) else next(iter(each.values()))
)
def test_a_run_that_the_site_failed_is_finished(site, victim, phase, fault):
    victim.prepare(phase)
    with site.fault(**fault):
        victim.tenantry(*COMMANDS[phase], expect=None)
    victim.converge(phase)
