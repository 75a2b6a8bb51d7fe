"""Describes the faults that a user can inject, and tracks those that are active."""

import re
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, IPvAnyAddress, model_validator


class Fault(BaseModel):
    model_config = ConfigDict(extra="forbid")

    # What it strikes: exactly one of these.
    request: re.Pattern[str] | None = None
    task: str | None = None
    host: str | None = None
    machine: IPvAnyAddress | None = None
    # Of every Talos node: from power to its API, and from its config to its kubelet and etcd.
    stage: Literal["boot", "join"] | None = None
    # The name of a container, in any pod. It does not start, or with `cut-off` its ports get no traffic.
    container: str | None = None
    # The management cluster accepts NetworkPolicies, and enforces none.
    network_policy: Literal["ignored"] | None = None

    # What it does to a request or a task. A `cut-off` host is offline to its peers, but still answers.
    # A `cut-off` machine takes its config, but its kubelet never reaches the cluster.
    effect: Literal["fail", "delay", "lose-reply", "ignore", "cut-off"] = "fail"
    status: int = Field(500, ge=400, le=599)
    message: str = Field("injected fault", pattern=r"^[ -~]*$")
    delay: float = Field(0, ge=0)
    times: int | None = Field(None, ge=1)

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        targets = (
            self.request,
            self.task,
            self.host,
            self.machine,
            self.stage,
            self.container,
            self.network_policy,
        )
        if sum(each is not None for each in targets) != 1:
            raise ValueError(
                "name exactly one of a request, a task, a host, a machine, a stage, a container and a policy"
            )
        if self.stage and not self.delay:
            raise ValueError("a stage can only be slow; give a delay")
        if self.effect == "cut-off" and not (self.host or self.machine or self.container):
            raise ValueError("only a host, a machine or a container can be cut off")
        return self


class Faults:
    def __init__(self) -> None:
        self.active: list[Fault] = []

    def for_request(self, method: str, path: str) -> Fault | None:
        line = f"{method} {path}"
        return self._use([each for each in self.active if each.request and each.request.search(line)])

    def for_task(self, kind: str) -> Fault | None:
        return self._use([each for each in self.active if each.task == kind])

    def delay_of(self, stage: str) -> float:
        fault = self._use([each for each in self.active if each.stage == stage])
        return fault.delay if fault else 0

    def is_down(self, host: str) -> bool:
        return any(each.host == host for each in self.active)

    def is_cut_off(self, host: str) -> bool:
        return {each.effect for each in self.active if each.host == host} == {"cut-off"}

    def is_unplugged(self, address: str) -> bool:
        return any(str(each.machine) == address and each.effect != "cut-off" for each in self.active)

    def cannot_register(self, address: str) -> bool:
        return any(str(each.machine) == address and each.effect == "cut-off" for each in self.active)

    def for_container(self, name: str, effect: str) -> Fault | None:
        return next((each for each in self.active if (each.container, each.effect) == (name, effect)), None)

    @property
    def ignores_network_policy(self) -> bool:
        return any(each.network_policy for each in self.active)

    def _use(self, matching: list[Fault]) -> Fault | None:
        for fault in matching:
            if fault.times is not None:
                fault.times -= 1
                if fault.times == 0:
                    self.active.remove(fault)
            return fault
        return None
