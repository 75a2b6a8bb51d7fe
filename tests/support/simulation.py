"""The real controller on a simulated clock, with a fake repository, runner and site.

A worker has a thread of its own, so that a run can stay under way while the test goes on. But only one thread
runs at any moment, and they take turns in a fixed order, so every test is deterministic.
"""

import copy
import hashlib
import json
import logging
import random
import threading
from concurrent.futures import Executor, Future
from contextlib import contextmanager

import pytest
import yaml

from tenantry.automation.controller import overview
from tenantry.automation.controller.controller import Controller
from tenantry.automation.controller.follower import Follower
from tenantry.automation.controller.logs import EventLog, JsonFormatter
from tenantry.automation.controller.sources import Source
from tenantry.automation.engine.state.backend import Backend
from tenantry.automation.reconcile import backoff
from tenantry.automation.reconcile.dependencies import Dependencies
from tenantry.automation.reconcile.record_store import ClusterRecordStore, record_store_of
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.schema.values import SecretRef
from tests.support import fleets
from tests.support.clock import SimulatedClock
from tests.support.fake_site import FakeRunner, FakeWorld
from tests.support.fake_watcher import FakeWatcher

SITE_SECRET, PASSPHRASE, MANAGEMENT_TOKEN = (
    "site-secret-0123456789",
    "passphrase-0123456789",
    "admin-0123456789",
)
SITES = {
    "dc1": fleets.SITE,
    "dc2": fleets.SITE
    | {"endpoint": "https://127.0.0.2:1", "network": {"cidr": "127.65.0.0/16", "vlanBase": 1000}},
}
_MANAGEMENT = {
    "current-context": "a",
    "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
    "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:1"}}],
    "users": [{"name": "a", "user": {"token": MANAGEMENT_TOKEN}}],
}
# Only a test that hangs ever waits this long for another thread.
_TURN_SECONDS = 60


class TickingClock(SimulatedClock):
    """Like a real clock, it never tells the same time of day twice."""

    def time(self):
        self.advance(1e-5)
        return super().time()


class FakeRepository(Source):
    is_git = True

    def __init__(self):
        self.commits, self.fetches, self.error = {}, 0, ""

    def __str__(self):
        return "a fake repository"

    def push(self, files):
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit] = {
            path: yaml.dump(each, Dumper=yaml.CSafeDumper) for path, each in files.items()
        }
        return commit

    def newest(self, scratch):
        self.fetches += 1
        if self.error:
            raise TemporaryError(self.error)
        return list(self.commits)[-1]

    def export(self, version, scratch, target):
        (target / "tenants").mkdir(parents=True)
        for path, text in self.commits[version].items():
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            (target / path).write_text(text)


class FakeNamespace:
    """Has the methods of a SharedNamespace. As in Kubernetes, writing an outdated Lease is refused."""

    name, server = "tenantry", "a fake cluster"

    def __init__(self, records, leases):
        self._records, self._leases, self.is_reachable = records, leases, True

    def use_kubeconfig(self, kubeconfig):
        pass

    def records(self):
        return list(self._records.items())

    def record(self, tenant):
        return self._records.get(tenant)

    def put_record(self, tenant, text):
        self._records[tenant] = text

    def swap_record(self, tenant, before, after):
        if is_same := self._records.get(tenant) == before:
            self.put_record(tenant, after)
        return is_same

    def delete_record(self, tenant):
        self._records.pop(tenant, None)

    def lease(self, name):
        if not self.is_reachable:
            raise TemporaryError("The management cluster does not answer.")
        return copy.deepcopy(self._leases.get(name))

    def put_lease(self, lease):
        metadata = lease["metadata"]
        version = self._leases.get(metadata["name"], {}).get("metadata", {}).get("resourceVersion")
        if metadata.get("resourceVersion") != version:
            return False
        self._leases[metadata["name"]] = {
            **lease,
            "metadata": {**metadata, "resourceVersion": (version or 0) + 1},
        }
        return True

    def annotate_lease(self, name, key):
        lease = self.lease(name)
        lease["metadata"]["annotations"][key] = ""
        self.put_lease(lease)


class _InlineExecutor(Executor):
    def submit(self, function, /, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future


class _Killed(BaseException):
    """Ends a worker as SIGKILL would, with no chance to record anything."""


class _Worker(threading.Thread):
    """Works on one tenant. It runs only while the test's thread waits in `take_turn`."""

    def __init__(self, work):
        super().__init__(daemon=True)
        self._work, self._resumed, self._yielded = work, threading.Semaphore(0), threading.Semaphore(0)
        self.is_done = self.is_killed = False
        self.start()

    def run(self):
        try:
            self._resumed.acquire()
            self._work()
        except _Killed:
            pass
        finally:
            self.is_done = True
            self._yielded.release()

    def take_turn(self):
        self._resumed.release()
        assert self._yielded.acquire(timeout=_TURN_SECONDS), "a worker hangs"

    def yield_turn(self):
        self._yielded.release()
        self._resumed.acquire()
        if self.is_killed:
            raise _Killed


class Replica(logging.Handler):
    """Is one controller, with its Scheduler and its log."""

    def __init__(self, simulation, workers):
        super().__init__()
        self._simulation, self._clock = simulation, simulation.clock
        self.namespace = FakeNamespace(simulation.shared_records, simulation.leases)
        self.lines, self._last_steps, self._busy, self._is_draining = [], {}, [], False
        self.watcher = FakeWatcher(simulation.world)
        logger = logging.Logger("tenantry.controller")
        logger.addHandler(self)
        log, scratch = EventLog(logger), simulation.root / f"scratch-{len(simulation.started)}"
        follower = Follower(
            simulation.repository,
            simulation.root,
            scratch,
            log,
            simulation.make_runner,
            simulation.dependencies(self.namespace),
        )
        self.controller = Controller(follower, workers, log, self, self.watcher)
        self.controller.start()

    def emit(self, record):
        self.lines.append(json.loads(JsonFormatter().format(record)))

    def repeat(self, task):
        self._last_steps[task] = None

    def start_workers(self, count, work_on_next):
        self._worker_count, self._work_on_next = count, work_on_next

    def executor(self, size):
        return _InlineExecutor()

    def drain(self):
        self._is_draining = True
        for _ in range(10):
            if self._busy:
                self._simulation.run(1)
        assert not self._busy, "a run was not stopped"

    def step(self):
        """Takes each step that is due, and gives each worker a turn. Returns whether anything was due."""
        self.watcher.deliver_events()
        due = [task for task in self._last_steps if self._is_due(task)]
        for task in due:
            if task.trigger:
                task.trigger.clear()
            task.step()
            self._last_steps[task] = self._clock.monotonic()
        for worker in self._busy:
            worker.take_turn()
        self._busy = [worker for worker in self._busy if not worker.is_done]
        has_work = (
            not self._is_draining and len(self._busy) < self._worker_count and self.controller.queue.next_up()
        )
        if has_work:
            self._busy.append(worker := _Worker(self._work_on_next))
            worker.take_turn()
            if worker.is_done:
                self._busy.remove(worker)
        return bool(due or has_work)

    def _is_due(self, task):
        if self._is_draining and not task.outlasts_runs:
            return False
        if self._last_steps[task] is None:
            return True
        waited = self._clock.monotonic() - self._last_steps[task] - task.cooldown
        return waited >= (0 if task.trigger and task.trigger.is_set() else task.interval())

    def stop(self):
        """Does what SIGTERM does."""
        self.controller.stop()
        self._simulation.replicas.remove(self)

    def kill(self):
        for worker in self._busy:
            worker.is_killed = True
            worker.take_turn()
        self._simulation.replicas.remove(self)

    @property
    def held(self):
        return [site for site, watch in self.controller.watches.items() if watch.is_held]

    def events(self, event=None, **fields):
        return [
            each for each in self.lines if event in (None, each["event"]) and fields.items() <= each.items()
        ]

    def tenant(self, name):
        return overview.of_a_tenant(self.controller, name)

    def fleet(self):
        return overview.of_the_fleet(self.controller)

    def states(self):
        return {each["tenant"]: each["state"] for each in self.fleet()["tenants"]}

    def outcomes(self, name):
        """Returns the outcomes of the tenant's runs, oldest first."""
        return [run["outcome"] for run in reversed(self.tenant(name)["runs"])]

    def message(self, name, condition):
        return next(each["message"] for each in self.tenant(name)["conditions"] if each["type"] == condition)


class Simulation:
    """A test edits `fleet` and `tenants`, pushes them, and lets simulated time pass."""

    def __init__(self, root):
        self.root, self.clock, self.repository = root, TickingClock(), FakeRepository()
        self.world = FakeWorld(self.clock, SITES)
        self.world.yield_turn = lambda: threading.current_thread().yield_turn()
        self.site = self.world.sites["dc1"]
        self.settings, self.tenants = {"intervals": {"git": "1h"}}, {}
        self.fleet = {
            "apiVersion": "tenantry/v1",
            "management": {"kubeconfig": {"env": "MANAGEMENT_KUBECONFIG"}},
            "sites": {"dc1": SITES["dc1"]},
            "defaults": {"csi": False},
            "runner": self.settings,
        }
        # Further files, such as profiles, by their path in the fleet.
        self.files = {}
        self.shared_records, self.leases = {}, {}
        self.started, self.replicas, self._taken_calls = [], [], []
        # Deriving a key is slow by design, so only a test that needs the passphrase sets this.
        self.has_passphrase = False

    def write_tenant(self, name, **fields):
        self.tenants[name] = {"site": "dc1", **fields}

    def commit(self):
        """Pushes the files, and tells nobody."""
        tenants = {f"tenants/{name}.yaml": each for name, each in self.tenants.items()}
        return self.repository.push({"fleet.yaml": self.fleet, **tenants, **self.files})

    def push(self):
        """Pushes the files, sends each replica a webhook, and lets them react."""
        commit = self.commit()
        for replica in self.replicas:
            replica.controller.on_push()
        self.run(3)
        return commit

    def start(self, *names, workers=4):
        """Adds tenants of these names, pushes, and starts a replica."""
        for name in names:
            self.write_tenant(name, id=len(self.tenants) + 1)
        if names or not self.repository.commits:
            self.commit()
        replica = Replica(self, workers)
        self.started.append(replica)
        self.replicas.append(replica)
        self.run(3)
        return replica

    def run(self, seconds):
        """Lets the time pass second by second. In each, the replicas do all that there is to do."""
        for _ in range(seconds):
            self.clock.advance(1)
            for _ in range(1000):
                if not sum(replica.step() for replica in self.replicas):
                    break
            else:
                pytest.fail(f"The controller never comes to rest: {self.world.calls[-5:]}")

    def sweep(self):
        self.run(61)

    def take_calls(self):
        """Returns what the runner and the site were asked to do since the last call."""
        taken = len(self._taken_calls)
        self._taken_calls = list(self.world.calls)
        return self._taken_calls[taken:]

    def make_runner(self, fleet):
        passphrase = SecretRef(env="PULUMI_CONFIG_PASSPHRASE") if self.has_passphrase else None
        return FakeRunner(fleet, Backend(f"file://{self.root}/state", passphrase), None, {}, world=self.world)

    def dependencies(self, namespace=None):
        def open_records(fleet, state):
            return (
                ClusterRecordStore(namespace)
                if fleet.file.runner.namespace
                else record_store_of(fleet, state)
            )

        return Dependencies(
            clock=self.clock,
            observer=self.world,
            open_records=open_records,
            open_node_records=lambda _: self.world.node_records,
            start_machine=self.world.start_machine,
            take_backup=self.world.take_backup,
            remove_machine=self.world.remove_machine,
            destroy=self.world.destroy,
        )


@contextmanager
def simulating(root):
    """Yields a Simulation. On leaving, it checks that no replica logged a crash or a secret."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backoff, "random", random.Random(0))
        patch.setenv("TENANTRY_CACHE", str(root / "cache"))
        patch.setenv("DC1_TOKEN", f"tenantry@pve!provisioner={SITE_SECRET}")
        patch.setenv("PULUMI_CONFIG_PASSPHRASE", PASSPHRASE)
        patch.setenv("MANAGEMENT_KUBECONFIG", json.dumps(_MANAGEMENT))
        simulation = Simulation(root)
        try:
            yield simulation
        finally:
            for replica in list(simulation.replicas):
                replica.kill()
                for watch in replica.controller.watches.values():
                    watch.release()
    messages = [line["message"] for replica in simulation.started for line in replica.lines]
    assert [each for each in messages if "Tenantry failed with" in each or SITE_SECRET in each] == []
