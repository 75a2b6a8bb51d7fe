"""One container on a kubelet: it is started, probed, restarted with a back-off, and stopped with grace."""

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

from tenantry.sandbox import background
from tenantry.sandbox.kubernetes import probes
from tenantry.sandbox.kubernetes.client import Json, now
from tenantry.sandbox.kubernetes.containers import Container, ExitError, PodSandbox
from tenantry.sandbox.kubernetes.logs import ContainerLog
from tenantry.sandbox.runtime.containers import RealContainer
from tenantry.sandbox.runtime.processes import KILLED

_LONGEST_BACK_OFF_SECONDS = 30
_SHORTEST_GRACE_SECONDS = 2


class Supervisor:
    def __init__(
        self, spec: Json, shared: PodSandbox, to_file: Callable[[str], None], changed: asyncio.Event
    ) -> None:
        def log(line: str) -> None:
            self.log.append(line)
            to_file(line)

        self.spec, self.log = spec, ContainerLog()
        self.container = Container(spec, shared, log)
        # What runs: one of these two, or else nothing, which never ends.
        self.real: RealContainer | None = None
        self.simulated: Callable[[Container], Awaitable[None]] | None = None
        self.status: Json = {"name": spec["name"], "image": spec["image"], "imageID": "", "restartCount": 0}
        self._changed = changed
        self._to_file = to_file
        self.is_running = False
        self._grace: asyncio.Future[float] = asyncio.get_running_loop().create_future()
        self.wait("ContainerCreating")

    def wait(self, reason: str, message: str = "") -> None:
        self._update(state={"waiting": {"reason": reason, "message": message}}, ready=False, started=False)

    def terminate(self, grace: float) -> None:
        """Makes `run` return, at the latest when these seconds have passed."""
        if not self._grace.done():
            self._grace.set_result(grace)

    async def has_started(self) -> None:
        await background.until(lambda: self.status["started"] or self._grace.done())

    async def run(self, restart_policy: str, *, is_init: bool = False) -> int:
        """Returns the exit code, once the container is not to be started again."""
        while not self._grace.done():
            if self.real and (problem := self.real.config_error):
                self.wait("CreateContainerConfigError", problem)
                await asyncio.wait([self._grace])
                break
            self.log.current.clear()
            self._update(state={"running": {"startedAt": (started := now())}})
            ending = await self._run_once(is_init)
            ended = {"terminated": {**self._outcome(ending), "startedAt": started, "finishedAt": now()}}
            restarts = restart_policy == "Always" or (restart_policy == "OnFailure" and ending.code)
            if self._grace.done() or not restarts:
                self._update(state=ended, ready=is_init and not ending.code, started=False)
                return ending.code
            self.log.previous = self.log.current.copy()
            self.status["lastState"] = ended
            self.wait("CrashLoopBackOff")
            pause = min(2 ** self.status["restartCount"], _LONGEST_BACK_OFF_SECONDS)
            await asyncio.wait([self._grace], timeout=pause)
            self.status["restartCount"] += 1
        return KILLED

    def _outcome(self, ending: ExitError) -> Json:
        """A real program leaves its message in a file, and a simulated one says it as it ends."""
        message = str(ending) if self.real or ending.reason else ""
        if not self.real:
            self.container.log(str(ending))
        if (
            not message
            and ending.code
            and self.spec.get("terminationMessagePolicy") == "FallbackToLogsOnError"
        ):
            message = self.log.text({"tailLines": "80"})[-2048:] if self.real else str(ending)
        reason = ending.reason or ("Error" if ending.code else "Completed")
        return {"exitCode": ending.code, "reason": reason, "message": message}

    async def _run_once(self, is_init: bool) -> ExitError:
        faults = self.container.shared.host.runtime.faults
        if fault := faults.for_container(self.spec["name"], "fail"):
            return ExitError(fault.message, 128, "StartError")
        watchers = [self._stop_when_asked(), *([] if is_init else [self._probe()])]
        self.is_running = True
        try:
            await background.first_of(self._program(is_init), *watchers)
        except ExitError as error:
            return error
        except Exception as error:
            background.log.exception("A simulated container crashed")
            return ExitError(f"panic: {error!r}", 2)
        finally:
            self.is_running = False
        return ExitError("", 0)

    async def _program(self, is_init: bool) -> None:
        if self.real:
            await background.first_of(self.real.run(), self._crash_on_fault())
        elif self.simulated:
            await self.simulated(self.container)
        elif not is_init:
            await background.forever()

    async def _crash_on_fault(self) -> NoReturn:
        faults = self.container.shared.host.runtime.faults
        await background.until(lambda: faults.for_container(self.spec["name"], "fail"), pause=1)
        raise ExitError("", KILLED)

    async def _stop_when_asked(self) -> NoReturn:
        await self._stop(await asyncio.shield(self._grace), "")

    async def _stop(self, grace: float, reason: str) -> NoReturn:
        """Runs the preStop hook, sends SIGTERM, and kills what is left when the grace period is over."""
        if self.real and (running := self.real.running):
            deadline = time.monotonic() + grace
            self._to_file(reason or "Stopping the container")
            with suppress(OSError):
                async with asyncio.timeout(grace):
                    await self._call_hook(self.spec.get("lifecycle", {}).get("preStop", {}))
            running.send_signal(signal.SIGTERM)
            await asyncio.sleep(max(deadline - time.monotonic(), _SHORTEST_GRACE_SECONDS))
        raise ExitError("" if self.real else reason, KILLED)

    async def _call_hook(self, hook: Json) -> None:
        if "sleep" in hook:
            await asyncio.sleep(hook["sleep"]["seconds"])
        elif hook and (failure := await self._attempt(hook)):
            self._to_file(f"PreStopHook failed: {failure}")

    async def _probe(self) -> NoReturn:
        started = time.monotonic()
        if self.real and "startupProbe" in self.spec:
            await self._stop_on_failure("startup", started)
        self._update(started=True)
        async with background.running(self._follow_readiness(started)):
            if "livenessProbe" in self.spec and (self.real or self.simulated):
                await self._stop_on_failure("liveness", started)
            await background.forever()

    async def _stop_on_failure(self, kind: str, started: float) -> None:
        """Returns only when a startup probe succeeds."""
        probe, pod = self.spec[f"{kind}Probe"], self.container.shared.pod["spec"]
        async for failure in probes.verdicts(probe, self._attempt, started):
            if failure:
                grace = {**pod, **probe}["terminationGracePeriodSeconds"]
                await self._stop(grace, f"{kind.title()} probe failed: {failure}")
            elif kind == "startup":
                return

    async def _follow_readiness(self, started: float) -> None:
        probe = self.spec.get("readinessProbe", {})
        if self.real and probe:
            async for failure in probes.verdicts(probe, self._attempt, started):
                if self.status["ready"] == bool(failure):
                    self._to_file(
                        f"Readiness probe failed: {failure}" if failure else "Readiness probe succeeded"
                    )
                    self._update(ready=not failure)
        # A simulated container that has become ready stays so until it ends.
        await background.until(lambda: not (self.simulated and probes.simulated(self.container, probe)))
        self._update(ready=True)

    async def _attempt(self, action: Json) -> str:
        if self.real is None:
            return probes.simulated(self.container, action)
        if "exec" in action:
            return await self.real.succeeds(action["exec"]["command"])
        return await probes.over_network(self.container, action)

    def _update(self, **fields: object) -> None:
        self.status.update(fields)
        self._changed.set()
