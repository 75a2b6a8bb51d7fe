"""Watches of the fake world's clusters. Like real ones, they show it as of their last event."""

from contextlib import suppress
from functools import cached_property

from tenantry.fleet.health.readiness import controller_problems, missing_workload_problem, node_problems
from tenantry.fleet.health.sightings import Sighting


class FakeWatcher:
    def __init__(self, world):
        self._world, self.open = world, []
        # While a watch hangs it gets no event, and does not know it yet. One that is down knows.
        self.hangs = self.is_down = False
        self.obstacle = ""

    def watch(self, target, on_change):
        return _ClusterWatch(self, self._world, target, on_change)

    def watch_management(self, kubeconfig, probe_seconds, on_change):
        return _ManagementWatch(self, self._world, kubeconfig, on_change)

    @property
    def clusters(self):
        return [each for each in self.open if isinstance(each, _ClusterWatch)]

    def deliver_events(self):
        for watch in () if self.hangs else self.open:
            watch.look()


class _Watch:
    obstacle = ""

    def __init__(self, watcher, world, target, on_change):
        self._watcher, self._world, self.target, self._on_change = watcher, world, target, on_change
        watcher.open.append(self)
        self.look()

    def wait_until_tried(self, workload=None):
        pass

    def stop(self):
        self._watcher.open.remove(self)


class _ClusterWatch(_Watch):
    sighting = None

    @cached_property
    def kubeconfig(self):
        """The one that it has connected with."""
        return self.target.kubeconfig()

    def look(self):
        sighting, obstacle = None, self._watcher.obstacle
        if not (self._watcher.is_down or obstacle):
            sighting = Sighting(("The Kubernetes API is not ready",), answers=False)
            # The cluster may have been destroyed, or its site may have lost it.
            with suppress(AttributeError, KeyError):
                cluster = self._world.cluster_of(self.kubeconfig)
                problems = list(node_problems(self.target.nodes, cluster.nodes()))
                for each in self.target.workloads:
                    problems += controller_problems(each, cluster.state_of(each))
                sighting = Sighting(tuple(problems))
        if (sighting, obstacle) != (self.sighting, self.obstacle):
            self.sighting, self.obstacle = sighting, obstacle
            self._on_change()


class _ManagementWatch(_Watch):
    _seen = frozenset()

    def look(self):
        if changed := self._seen ^ self._world.deployments:
            self._seen = frozenset(self._world.deployments)
            self._on_change(namespace for namespace, _ in changed)

    def problems_of(self, workload):
        if self._watcher.is_down:
            return None
        return (
            () if (workload.namespace, workload.name) in self._seen else (missing_workload_problem(workload),)
        )
