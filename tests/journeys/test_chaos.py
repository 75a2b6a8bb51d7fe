"""`make chaos`: kills and faults in creates, updates and destroys, which must be finished unaided.

Making a tenant is what takes the time, so each tenant is disrupted at several points. The run after a
disruption must get as far as the next one, and the run after the last must finish the work.
The seed moves each kill within its step, and decides whether the runner's watcher dies too.
"""

from contextlib import nullcontext
from dataclasses import dataclass

import pytest

from tenantry.sandbox.faults import Fault
from tests.support.chaos import CHANGED, COMMANDS, SMALL

pytestmark = pytest.mark.chaos


@dataclass
class Life:
    """What disrupts each phase of a tenant. A text is the line of progress at which the run is killed."""

    create: list[str | Fault]
    update: str | Fault | None = None
    destroy: str | Fault | None = None


LOCK_TIMEOUT = "cfs-lock 'file-user_cfg' error: got lock request timeout"
RESIZE_FAILS = Fault(task="resize", message="command 'lvextend' failed", times=4)
# Two kills of one create are far apart, so that the first run cannot have passed the second point.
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
    "no-route": Life(
        [Fault(request="/nodes/.*/qemu", status=595, message="No route to host", times=10)],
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
        ["creating Token", "creating Rollout"],
        destroy=Fault(task="qmdestroy", message="can't lock file - got timeout", times=2),
    ),
    "pool": Life(["creating Pool", "bootstrapping"]),
    "acl": Life(["creating ACL", "creating Release proxmox-csi-node"]),
    "vm": Life(["creating VM", "created Release csi-"]),
    "firewall": Life(["creating Firewall", "creating Release ccm"]),
}


def disrupt(victim, dice, phase, *disruptions):
    """Kills one run at each line. If there is a fault, one more run is left to meet it."""
    sandbox = victim.site.sandbox
    keeping_its_ca = nullcontext if phase == "destroy" else victim.keeping_its_ca
    faults = [each for each in disruptions if isinstance(each, Fault)]
    # From the start, because a run may reach the fault's target in the moment before it is killed.
    for fault in faults:
        sandbox.inject(fault)
    for line in (each for each in disruptions if isinstance(each, str)):
        with keeping_its_ca():
            victim.kill(phase, line, dice.uniform(0, 0.4), with_its_watcher=dice.random() < 0.5)
    if faults:
        with keeping_its_ca():
            victim.tenantry(*COMMANDS[phase], expect=None)
        assert [fault for fault in faults if fault in sandbox.faults()] == [], "the fault never struck"
        sandbox.clear_faults()


@pytest.mark.minutes(2)
@pytest.mark.parametrize("life", LIVES.values(), ids=LIVES)
def test_a_run_that_was_killed_or_that_the_site_failed_is_finished(victim, dice, life):
    disrupt(victim, dice, "create", *life.create)
    victim.finish_up(["cp-1", "general-1"])
    if life.update:
        victim.write(CHANGED)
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
