"""The steps that apply to any node: wait for it, give it its first config, change its config."""

from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from tenantry.clients.talos.node import Stage
from tenantry.clients.waiting import Progress, TemporaryError, wait_until
from tenantry.provider.rollout.environment import Environment
from tenantry.provider.rollout.target import Target

T = TypeVar("T")


class Steps:
    """Waits share one deadline. Steps that go node by node restart it: their first failure ends the run."""

    def __init__(self, timeout: int, progress: Progress, environment: Environment) -> None:
        self.in_parallel = environment.in_parallel
        self._clock = environment.clock
        self.progress = progress
        self._timeout = timeout
        self.started = self._clock.time()

    def reset_deadline(self) -> None:
        self.started = self._clock.time()

    def wait(self, heading: str, problems: Callable[[], Sequence[str]]) -> None:
        wait_until(
            problems,
            self.started + self._timeout,
            f"{heading} within {self._timeout} s.",
            self.progress,
            self._clock,
        )

    def retry(self, heading: str, attempt: Callable[[], T]) -> T:
        results: list[T] = []

        def problems() -> list[str]:
            results.append(attempt())
            return []

        self.wait(heading, problems)
        return results[-1]

    def configure_new(
        self,
        targets: Sequence[Target],
        *,
        prepare: Callable[[Target], None] = lambda _: None,
        also_wait_for: Callable[[], Sequence[str]] = list,
        unregistered: Callable[[Collection[str]], Sequence[str]] = lambda _: (),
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
                    if target.needs_resize():
                        self.resize(target)
                        return f"{target.name} is starting with its new size"
                    prepare(target)
                    target.node.configure_first(config)
                    sent.add(target.name)
                return f"{target.name} is starting with its config: if it stays so, check its install disk"
            except TemporaryError as error:
                return str(error)

        def problems() -> list[str]:
            waiting = self.in_parallel(advance, [target for target in targets if target.name not in done])
            found = list(dict.fromkeys([*filter(None, waiting), *also_wait_for()]))
            return [
                *found,
                *(unregistered(done) if found and self._clock.time() >= self.started + self._timeout else ()),
            ]

        self.wait("These nodes did not come up", problems)
        return [target for target in targets if target.name not in sent]

    def resize(self, target: Target) -> None:
        """A reboot from inside keeps the machine as it is."""
        self.progress(f"resizing {target.name}")
        target.machines.stop(target.spec.handle)
        target.start()
        if target.needs_resize():
            raise TemporaryError(f"Something else started {target.name} before it was resized. Run again.")

    def await_reboot(self, target: Target, boot: str) -> None:
        self.wait(
            f"{target.name} did not come back",
            lambda: [f"{target.name} has not rebooted"] * (target.node.boot_id() == boot),
        )
