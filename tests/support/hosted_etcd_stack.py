"""Runs the real steps and resources of a hosted etcd on a fake, in the order of components/hosted/etcd.py."""

import itertools
from types import SimpleNamespace

from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.fleet.health.etcd import VolumeSpec, member_names
from tenantry.fleet.schema.values import parse_release
from tenantry.provider.hosted import Etcd, EtcdWipe
from tenantry.provider.hosted.etcd_steps import EtcdSteps
from tenantry.provider.restore.requests import RestoreRequest
from tenantry.provider.rollout.environment import Environment
from tests.support.fake_cluster.cluster import Killed
from tests.support.fake_cluster.environment import FakeBackupStore, secrets_of
from tests.support.fake_hosted_etcd import FakeHostedEtcd

SMALL, LARGE = VolumeSpec(2**30, "standard"), VolumeSpec(2**31, "standard")
_TIMEOUT = 120


class _Environment(Environment):
    def __init__(self, etcd, folder):
        self.clock = self.etcd = etcd
        self.backups = FakeBackupStore(SimpleNamespace(clock=etcd, count_call=lambda: None), folder)

    def hosted_etcd(self, management, tenant, secrets):
        return self.etcd

    def backup_store(self, tenant, settings):
        return self.backups

    def in_parallel(self, work, items):
        return list(map(work, items))


class EtcdStack:
    def __init__(self, folder):
        self.etcd, self.secrets = FakeHostedEtcd(), secrets_of("acme")
        self.environment = _Environment(self.etcd, folder)
        self.state, self.restores, self.progress = {}, [], []
        # What the files say. Each run's arguments edit them.
        self.files = {"count": 1, "volume": SMALL, "kubernetes": "1.33.4", "image": "first"}

    def back_up(self):
        return self.environment.backups.take(self.etcd, ClusterSecrets(self.secrets), "manual")

    def up(self, *, restore_from="", restore_id="", force=False, has_had_data=False, **edits):
        self.files |= edits
        count, volume, kubernetes, image = self.files.values()
        common = {"management": "", "secrets": self.secrets, "cluster": "acme", "timeout": _TIMEOUT}
        common |= {"backups": "", "restore_from": restore_from}
        self.restores = RestoreRequest(restore_from, restore_id).added_to(self.restores)
        if self.restores:
            request = {"restores": self.restores, "restore_id": restore_id, "restore_force": force}
            self._apply(EtcdWipe, {**common, **request, "is_from_a_backup": False})
        steps = EtcdSteps(
            "acme",
            count,
            volume,
            parse_release(kubernetes),
            "",
            _TIMEOUT,
            self.progress.append,
            self.environment,
        )
        steps.before_release("", self.secrets)
        self.etcd.release(count, volume, kubernetes, image)
        own = {
            "count": count,
            "has_had_data": has_had_data,
            "wiped_for": self.state[EtcdWipe].wiped_for if self.restores else "",
            "kubernetes": kubernetes,
            "volume_size": volume.size,
            "storage_class": volume.storage_class,
            "pod_digest": image,
        }
        self._apply(Etcd, common | own)
        steps.after_release("", self.secrets)

    def _apply(self, kind, inputs):
        before, wanted = self.state.get(kind), kind.model_validate(inputs)
        if before is None:
            self.state[kind] = wanted.create(self.progress.append, self.environment)
            return
        before.check_change(inputs)
        compared = inputs.keys() - set(kind.advisory)
        if before.outdated(inputs) or any(getattr(wanted, key) != getattr(before, key) for key in compared):
            self.state[kind] = wanted.update(before, self.progress.append, self.environment)


def running(folder, members):
    """Returns a stack whose etcd holds "data"."""
    stack = EtcdStack(folder)
    stack.up(count=members)
    stack.etcd.serving().content = "data"
    stack.etcd.writes, stack.etcd.gaps, stack.progress[:] = [], 0, []
    return stack


def killed_runs(new_stack, **arguments):
    """Yields a stack for each write of a run, which was killed there. The next comes at once, or later."""
    for writes in itertools.count(1):
        for is_later in (False, True):
            stack = new_stack()
            stack.etcd.kill_after = writes
            try:
                stack.up(**arguments)
            except Killed:
                if is_later:
                    stack.etcd.pass_time()
                yield stack
            else:
                assert writes > 1
                return


def assert_whole(stack, content="data"):
    etcd, wanted = stack.etcd, member_names(stack.files["count"])
    members = etcd.members()
    assert [each.name for each in members if each.is_healthy] == sorted(etcd.claims) == wanted
    assert {each.claim.spec for each in members} == {stack.files["volume"]}
    assert not any(each.pod.is_outdated or each.claim.is_deleted for each in members)
    assert (etcd.serving().content, len(etcd.serving().entries)) == (content, len(wanted))
