"""The steps that apply to any node: wait for it, give it its first config, change its config."""

import json
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeVar

import yaml

from tenantry.clients.caching import cached_per_instance
from tenantry.clients.talos.config import Generator
from tenantry.clients.talos.node import Change, Stage, TalosNode
from tenantry.clients.waiting import Progress, TemporaryError, wait_until
from tenantry.fleet.document import LOADER
from tenantry.provider.rollout.node_spec import NodeSpec
from tenantry.provider.rollout.power import Power

T = TypeVar("T")

_PARALLEL_NODES = 32


@dataclass(frozen=True)
class Target:
    spec: NodeSpec
    former_taints: Sequence[str]
    node: TalosNode
    generator: Generator
    power: Power

    @property
    def name(self) -> str:
        return self.node.name

    @property
    @cached_per_instance
    def config(self) -> str:
        spec = self.spec
        return self.generator.machine_config(
            self.name, spec.patches, control_plane=spec.control_plane, platform=spec.platform
        )

    def image_of(self, *path: str) -> str:
        """As its config names it, since a patch may have chosen another."""
        return str(reduce(dict.__getitem__, (*path, "image"), next(yaml.load_all(self.config, LOADER))))

    def with_kubelet(self, image: str) -> "Target":
        patches = [*self.spec.patches, json.dumps({"machine": {"kubelet": {"image": image}}})]
        return replace(self, spec=self.spec.model_copy(update={"patches": patches}))

    def pending_change(self) -> Change:
        return self.node.configure(self.config, dry_run=True)

    def is_there(self) -> bool:
        """Whether this node answers at its address, and not a successor."""
        try:
            return self.node.hostname() == self.name
        except TemporaryError:
            return False

    def has_healthy_etcd(self) -> bool:
        try:
            return self.spec.control_plane and self.node.etcd().healthy
        except TemporaryError:
            return False

    def has_drifted(self) -> bool | None:
        """None if the node cannot be asked."""
        try:
            return (
                self.node.stage() is Stage.MAINTENANCE
                or self.pending_change() is not Change.NONE
                or self.power.is_outdated(self.spec)
            )
        except TemporaryError:
            return None


def in_parallel(work: Callable[[Target], T], targets: Iterable[Target]) -> list[T]:
    with ThreadPoolExecutor(_PARALLEL_NODES) as pool:
        return list(pool.map(work, targets))


class Steps:
    """Waits share one deadline. Steps that go node by node restart it: their first failure ends the run."""

    def __init__(self, timeout: int, progress: Progress) -> None:
        self.progress = progress
        self._timeout = timeout
        self.started = time.time()

    def restart_clock(self) -> None:
        self.started = time.time()

    def wait(self, heading: str, faults: Callable[[], Sequence[str]]) -> None:
        wait_until(
            faults, self.started + self._timeout, f"{heading} within {self._timeout} s.", self.progress
        )

    def retry(self, heading: str, attempt: Callable[[], T]) -> T:
        results: list[T] = []

        def faults() -> list[str]:
            results.append(attempt())
            return []

        self.wait(heading, faults)
        return results[-1]

    def configure_new(
        self,
        targets: Sequence[Target],
        *,
        first: Callable[[Target], None] = lambda _: None,
        then: Callable[[], Sequence[str]] = list,
        absent: Callable[[Collection[str]], Sequence[str]] = lambda _: (),
    ) -> list[Target]:
        """Configure those in maintenance mode, and return the others, which had a config already.

        `first` prepares a node. `then` is polled alongside, because a worker answers only once there
        is a control plane, and so that one failure names every node at fault. For the same
        reason, that failure adds those of the configured nodes that are `absent` from the cluster.
        """
        sent: set[str] = set()
        done: set[str] = set()

        def advance(target: Target) -> str | None:
            config = target.config  # while it boots
            try:
                if target.node.stage() is Stage.CONFIGURED:
                    done.add(target.name)
                    return None
                if target.name not in sent:
                    # A create that failed halfway leaves a disk no larger than its image.
                    if target.power.is_outdated(target.spec):
                        self.resize(target)
                        return f"{target.name} is starting with its new size"
                    first(target)
                    target.node.configure_first(config)
                    sent.add(target.name)
                return f"{target.name} is starting with its config: if it stays so, check its install disk"
            except TemporaryError as error:
                return str(error)

        def faults() -> list[str]:
            waiting = in_parallel(advance, [target for target in targets if target.name not in done])
            found = list(dict.fromkeys([*filter(None, waiting), *then()]))
            return [*found, *(absent(done) if found and time.time() >= self.started + self._timeout else ())]

        self.wait("These nodes did not come up", faults)
        return [target for target in targets if target.name not in sent]

    def resize(self, target: Target) -> None:
        """A reboot from inside keeps the machine as it is."""
        self.progress(f"resizing {target.name}")
        target.power.switch_off(target.spec)
        target.power.switch_on(target.spec)
        if target.power.is_outdated(target.spec):
            raise TemporaryError(f"Something else started {target.name} before it was resized. Run again.")

    def await_reboot(self, target: Target, boot: str) -> None:
        self.wait(
            f"{target.name} did not come back",
            lambda: [f"{target.name} has not rebooted"] * (target.node.boot_id() == boot),
        )
