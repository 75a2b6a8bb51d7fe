"""`make chaos`: a kill or a fault at each of 41 points, after which the work must be finished unaided.

Making a tenant is what takes the time, so each tenant is disrupted at several points. The run after a
disruption must get as far as the next one, and the run after the last must finish the work.
The seed moves each kill within its step, and decides whether the runner's watcher dies too.
"""

import os
import random
from dataclasses import dataclass

import pytest

from tenantry.sandbox.faults import Fault
from tests.support.chaos import CHANGED, COMMANDS, SMALL, Victim

pytestmark = pytest.mark.chaos


@dataclass
class Life:
    """What disrupts each phase of a tenant. A text is the line of progress at which the run is killed."""

    create: list[str | Fault]
    update: str | Fault | None = None
    destroy: str | Fault | None = None


LOCK_TIMEOUT = "cfs-lock 'file-user_cfg' error: got lock request timeout"
RESIZE_FAILS = Fault(task="resize", message="command 'lvextend' failed", times=4)
# A run may get over a fault and finish, so no other disruption of the same phase follows one.
LIVES = {
    "access-locked": Life(
        [Fault(request="^(POST|PUT) /(pools|access|storage)", message=LOCK_TIMEOUT, times=12)],
        update="updating Pool",
        destroy="deleting Release",
    ),
    "access-replies-lost": Life(
        [Fault(request="^(POST|PUT) /(pools|access/(users|acl)|storage)", effect="lose-reply", times=12)],
        update="creating VM",
        destroy="deleting Namespace",
    ),
    "secrets": Life(
        ["creating Secrets", Fault(task="download", message="download failed: exit code 4", times=2)],
        update="updating Rollout",
        destroy="deleting VM",
    ),
    "storage": Life(
        [
            "creating Storage",
            Fault(request="POST .*/(qemu|download-url|start)$", effect="lose-reply", times=6),
        ],
        update="updating Release",
        destroy="deleting Token",
    ),
    "pool": Life(
        ["creating Pool", Fault(request="/nodes/.*/qemu", status=595, message="No route to host", times=10)],
        update="deleting VM",
        destroy="deleting Pool",
    ),
    "namespace": Life(
        [
            "creating Namespace",
            Fault(task="qmstart", message="start failed: QEMU exited with code 1", times=8),
        ],
        update=RESIZE_FAILS,
        destroy="deleting Storage",
    ),
    "image": Life(
        ["creating Image", RESIZE_FAILS],
        update=Fault(request="DELETE .*/qemu/", effect="lose-reply", times=1),
        destroy=Fault(request="^(DELETE|PUT) ", status=503, message="Service Unavailable", times=12),
    ),
    "token": Life(
        ["creating Token", "creating Rollout", "creating Release proxmox-csi-node"],
        destroy=Fault(task="qmdestroy", message="can't lock file - got timeout", times=2),
    ),
    "acl": Life(["creating ACL", "creating Release ccm"]),
    "vm": Life(["creating VM", "created Release csi-"]),
    "firewall": Life(["creating Firewall", "bootstrapping"]),
}


@pytest.fixture
def victim(site):
    victim = Victim(site, 1)
    victim.write(SMALL)
    return victim


@pytest.fixture
def dice(request):
    return random.Random(f"{os.environ.get('CHAOS_SEED', '1')} {request.node.name}")


def disrupt(victim, dice, phase, disruption):
    if isinstance(disruption, str):
        victim.kill(phase, disruption, dice.uniform(0, 0.4), with_its_watcher=dice.random() < 0.5)
        return
    sandbox = victim.site.sandbox
    sandbox.inject(disruption)
    victim.tenantry(*COMMANDS[phase], expect=None)
    assert disruption not in sandbox.faults(), "the fault never struck"
    sandbox.clear_faults()


@pytest.mark.minutes(2)
@pytest.mark.parametrize("life", LIVES.values(), ids=LIVES)
def test_a_run_that_was_killed_or_that_the_site_failed_is_finished(victim, dice, life):
    first, *later = life.create
    disrupt(victim, dice, "create", first)
    for disruption in later:
        with victim.keeping_its_ca():
            disrupt(victim, dice, "create", disruption)
    victim.finish_up(["cp-1", "general-1"])
    if life.update:
        victim.write(CHANGED)
        with victim.keeping_its_ca():
            disrupt(victim, dice, "update", life.update)
        victim.finish_up(["cp-1", "other-1"])
    if life.destroy:
        disrupt(victim, dice, "destroy", life.destroy)
    victim.finish_destroy()


@pytest.mark.parametrize("line", ["creating Pool", "creating Image", "creating VM", "creating Release ccm"])
def test_a_killed_create_can_be_destroyed(victim, dice, line):
    victim.kill("create", line, dice.uniform(0, 0.4))
    victim.finish_destroy()


def test_a_vm_that_a_killed_run_made_goes_when_it_is_no_longer_wanted(site, victim):
    extra = f"{victim.name}-extra-1"
    victim.write({"pools": {"general": {"count": 1}, "extra": {}}})
    with site.fault(task="qmstart", effect="delay", delay=5):
        victim.kill("create", f"creating VM {extra}", once=lambda: extra in site.vms(victim.name))
    victim.write(SMALL)
    victim.finish_up(["cp-1", "general-1"])
    victim.finish_destroy()
