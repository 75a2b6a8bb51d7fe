"""A pod's phase and conditions, from the states of its containers."""

from collections.abc import Sequence

from tenantry.sandbox.kubernetes.client import Json, now


class PodStatus:
    def __init__(self, init: Sequence[Json], containers: Sequence[Json], sidecars: set[str]) -> None:
        """Takes the containers' statuses, which their owners go on changing."""
        self._init, self._containers, self._sidecars = init, containers, sidecars
        self._started = now()
        self._conditions: dict[str, Json] = {}
        self.is_initialized = not init
        # Succeeded or Failed, once nothing will be started again.
        self.outcome = ""

    @property
    def is_ready(self) -> bool:
        serving = [*self._containers, *(each for each in self._init if each["name"] in self._sidecars)]
        return all(each["ready"] for each in serving)

    def as_json(self, host_ip: str, pod_ip: str) -> Json:
        holds = {"Initialized": self.is_initialized, "ContainersReady": self.is_ready, "Ready": self.is_ready}
        for kind, is_true in holds.items():
            if self._conditions.get(kind, {}).get("status") != str(is_true):
                self._conditions[kind] = {"type": kind, "status": str(is_true), "lastTransitionTime": now()}
        have_run = all("waiting" not in each["state"] or "lastState" in each for each in self._containers)
        return {
            "phase": self.outcome or ("Running" if have_run else "Pending"),
            "startTime": self._started,
            "hostIP": host_ip,
            **({"podIP": pod_ip, "podIPs": [{"ip": pod_ip}, {"$patch": "replace"}]} if pod_ip else {}),
            "initContainerStatuses": self._init,
            "containerStatuses": self._containers,
            "conditions": list(self._conditions.values()),
        }
