"""The steps that apply to any node: wait for it, give it its first config, change its config."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from tenantry.clients.talos.node import Stage
from tenantry.clients.waiting import Progress, TemporaryError, wait_until
from tenantry.provider.rollout.environment import Environment
from tenantry.provider.rollout.target import Target

T = TypeVar("T")


class Steps:
    """Waits and retries against one shared deadline.

    Work that goes node by node resets the deadline for each node, since its first failure ends the run.
    """

    def __init__(self, timeout: int, progress: Progress, environment: Environment) -> None:
        self.in_parallel = environment.in_parallel
        self._clock = environment.clock
        self.progress = progress
        self._timeout = timeout
        self.started = self._clock.time()

    def reset_deadline(self) -> None:
        self.started = self._clock.time()

    def wait(self, heading: str, problems: Callable[[], Sequence[str]]) -> None:
        """Polls until there are no problems. At the deadline, fails with `heading` and those that remain."""
        wait_until(
            problems,
            self.started + self._timeout,
            f"{heading} within {self._timeout} s.",
            self.progress,
            self._clock,
        )

    def wait_briefly(self, seconds: int, problems: Callable[[], Sequence[str]]) -> None:
        """Polls until there are no problems, or `seconds` have passed. The deadline moves by as much."""
        began = self._clock.time()

        def problems_in_time() -> Sequence[str]:
            try:
                found = problems()
            except TemporaryError as error:
                found = [str(error)]
            return found if self._clock.time() < began + seconds else []

        wait_until(problems_in_time, math.inf, "", self.progress, self._clock)
        self.started += self._clock.time() - began

    def retry(self, heading: str, attempt: Callable[[], T]) -> T:
        """Repeats `attempt` for as long as it raises TemporaryError, and returns its result."""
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
        """Configures or releases the new nodes, and returns those that ran with a config already.

        `prepare` runs just before that. `also_wait_for` is polled alongside, because a worker answers only
        once there is a control plane, and so that one failure names every node that has a problem. For the
        same reason, that failure adds the configured nodes that are `unregistered`.
        """
        sent: set[str] = set()
        done: set[str] = set()

        def advance(target: Target) -> str | None:
            try:
                if target.is_held():
                    return _release(target, prepare, sent)
                config = target.config  # made here, so that no time is lost once the node has booted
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
            if found and self._clock.time() >= self.started + self._timeout:
                found += unregistered(done)
            return found

        self.wait("These nodes did not come up", problems)
        return [target for target in targets if target.name not in sent]

    def is_new(self, target: Target) -> bool:
        return self.retry(f"{target.name} did not answer", target.is_new)

    def resize(self, target: Target) -> None:
        """Stops and starts the machine, since a reboot from inside would keep its size as it is."""
        self.progress(f"resizing {target.name}")
        target.machines.stop(target.spec.handle)
        target.start()
        if target.needs_resize():
            raise TemporaryError(f"Something else started {target.name} before it was resized. Run again.")

    def reboot(self, target: Target, reason: str) -> None:
        """Reboots the node, and waits until Talos answers again."""
        heading = f"{target.name} was not rebooted"
        boot = self.retry(heading, target.node.boot_id)
        self.progress(f"rebooting {target.name}, {reason}")
        self.retry(heading, target.node.reboot)
        self.await_reboot(target, boot)

    def await_reboot(self, target: Target, boot: str) -> None:
        """Waits until the node answers with another boot id than `boot`."""
        self.wait(
            f"{target.name} did not come back",
            lambda: [f"{target.name} has not rebooted"] if target.node.boot_id() == boot else [],
        )


def _release(target: Target, prepare: Callable[[Target], None], prepared: set[str]) -> str:
    # A release that seemed to fail may have started it, and `prepare` would then undo its joining.
    if target.name not in prepared:
        prepare(target)
        prepared.add(target.name)
    target.release()
    return f"{target.name} is starting with its user data"
