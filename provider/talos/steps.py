"""The steps that apply to any node: wait for it, give it its first config, change its config."""

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from clients.talos import Change, Stage, TalosNode
from clients.talos_config import Generator
from clients.waiting import Progress, TemporaryError, wait_until_clear
from provider.talos.node_spec import NodeSpec

T = TypeVar("T")

_PARALLEL_NODES = 16


@dataclass(frozen=True)
class Target:
    spec: NodeSpec
    former_taints: Sequence[str]
    node: TalosNode
    generator: Generator

    @property
    def name(self) -> str:
        return self.node.name

    @cached_property
    def config(self) -> str:
        spec = self.spec
        return self.generator.machine_config(
            self.name, spec.patches, control_plane=spec.control_plane, platform=spec.platform
        )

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
            return self.node.stage() is Stage.MAINTENANCE or self.pending_change() is not Change.NONE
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
        wait_until_clear(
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
    ) -> list[Target]:
        """Configure those in maintenance mode, and return the others, which had a config already.

        `first` prepares a node. `then` is polled alongside, because a worker answers only once there
        is a control plane, and so that one failure names every node at fault.
        """
        sent: set[str] = set()
        done: set[str] = set()

        def advance(target: Target) -> str | None:
            try:
                if target.node.stage() is Stage.CONFIGURED:
                    done.add(target.name)
                    return None
                if target.name not in sent:
                    first(target)
                    target.node.configure_first(target.config)
                    sent.add(target.name)
                return f"{target.name} is starting with its config: if it stays so, check its install disk"
            except TemporaryError as error:
                return str(error)

        def faults() -> list[str]:
            waiting = in_parallel(advance, [target for target in targets if target.name not in done])
            return list(dict.fromkeys([*filter(None, waiting), *then()]))

        self.wait("These nodes did not come up", faults)
        return [target for target in targets if target.name not in sent]

    def reconfigure(self, target: Target) -> None:
        heading = f"{target.name} did not take its new config"
        self.restart_clock()
        boot = self.retry(heading, target.node.boot_id)
        self.progress(f"configuring {target.name}")
        if self.retry(heading, lambda: target.node.configure(target.config)) is Change.REBOOT:
            self.wait(
                heading, lambda: [f"{target.name} has not rebooted"] if target.node.boot_id() == boot else []
            )
