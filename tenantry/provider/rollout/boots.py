"""Asks the machines whether their boot has ended, for the readiness gate."""

from collections.abc import Mapping

from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.health.readiness import UNSIGNED_WORKER
from tenantry.fleet.route import Route
from tenantry.provider.rollout.environment import DEFAULT_ENVIRONMENT, Environment


class BootCheck:
    """Is polled during one wait, in which it asks no machine again that has been seen to run."""

    def __init__(
        self,
        secrets: ClusterSecrets,
        environment: Environment = DEFAULT_ENVIRONMENT,
        *,
        is_hosted: bool = False,
    ) -> None:
        self._secrets, self._environment, self._is_hosted = secrets, environment, is_hosted
        self._running: set[str] = set()

    def problems(self, routes: Mapping[str, Route]) -> list[str]:
        """Takes the route to each node whose Node is Ready, by its name."""

        def problem(name: str) -> str | None:
            try:
                found = self._environment.talos_node(self._secrets, name, routes[name]).boot().problem(name)
            except TemporaryError as error:
                return f"{error}; {UNSIGNED_WORKER}" if self._is_hosted else str(error)
            if not found:
                self._running.add(name)
            return found

        return list(
            filter(None, self._environment.in_parallel(problem, sorted(routes.keys() - self._running)))
        )
