"""Runs `doctor`'s checks on a live cluster: it asks Kubernetes, then Talos, then the controllers' logs."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlsplit

from tenantry.clients.helm.release_health import ReleaseHealth
from tenantry.clients.helm.releases import ReleaseId, records_of
from tenantry.clients.kubernetes.client import Kubernetes
from tenantry.clients.kubernetes.controller_logs import LOG_SECONDS, log_with_last_run, recent_log
from tenantry.clients.kubernetes.health import HealthChecker
from tenantry.clients.kubernetes.plain_objects import PlainObjects
from tenantry.clients.talos.node import Stage, TalosNode
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import Finding, failed, failures, ok, unverified
from tenantry.fleet.health import diagnosis
from tenantry.fleet.health.add_ons import diagnose_add_on
from tenantry.fleet.health.diagnosis import TalosState
from tenantry.fleet.health.readiness import (
    UNSIGNED_WORKER,
    ExpectedNode,
    NodeState,
    Workload,
    management_namespace,
    node_problem,
)
from tenantry.fleet.health.volumes import check_volumes
from tenantry.fleet.plan import installations, listeners
from tenantry.fleet.plan.hosted.names import hosting_namespace
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites.controllers import controllers_of
from tenantry.sites.interface import Controllers
from tenantry.sites.reports import Diagnosis

# A controller renews its lease in the tenant's API every few seconds. Older failures may be from a reboot.
_API_LOG_SECONDS = 60
_LISTENERS = ReleaseId(installations.SYSTEM_NAMESPACE, listeners.RELEASE_NAME)


@dataclass(frozen=True)
class ClusterDoctor:
    """Finds out why a tenant's Nodes and controllers are not ready."""

    tenant: Tenant[SiteSettings]
    health_checker: HealthChecker
    talosconfig: str
    on_site: Diagnosis
    is_hosted: bool = False

    def findings(self, expected: Sequence[ExpectedNode]) -> list[Finding]:
        """Checks each expected Node and each controller."""
        try:
            nodes: dict[str, NodeState] | None = self.health_checker.tenant.nodes()
            found = []
        except TenantryError as error:
            nodes, found = None, [failed("api-unreachable", str(error))]
        workloads = self._controllers.workloads
        controllers = [
            list(self._check_controller(each)) for each in workloads if nodes or each.cluster == "management"
        ]
        # The first workload is the CCM.
        ccm_failures = failures(controllers[0]) if controllers else []
        with ThreadPoolExecutor(16) as pool:
            found += filter(
                None, pool.map(lambda each: self._check_node(each, nodes, ccm_failures), expected)
            )
        found = found or [ok("nodes", f"every Node is Ready ({len(expected)})")]
        found += self._check_volumes(nodes) if nodes else []
        return [*found, *(finding for each in controllers for finding in each)]

    def _check_volumes(self, nodes: dict[str, NodeState]) -> list[Finding]:
        try:
            return list(check_volumes(self.health_checker.tenant.bound_volumes(), nodes.values()))
        except TenantryError as error:
            return [unverified("not-checked", f"whether each volume has a node: {error}")]

    @property
    def _controllers(self) -> Controllers:
        return controllers_of(self.tenant)

    def _check_node(
        self, expected: ExpectedNode, nodes: dict[str, NodeState] | None, ccm_failures: list[Finding]
    ) -> Finding | None:
        """Returns what is wrong with one node, if anything. `nodes` is None if the API does not answer."""
        node, machine_finding = (
            (nodes or {}).get(expected.name),
            self.on_site.machine_problems.get(expected.name),
        )
        if machine_finding:
            return diagnosis.diagnose_absent_node(expected, node, machine_finding, is_known=nodes is not None)
        if expected.is_control_plane and (problems := self._server_problems(expected)):
            return failed("crash-loop", "; ".join(problems))
        if node and node.ready:
            cloud_finding = self.on_site.cloud_problems.get(expected.name)
            member = expected.is_control_plane and diagnosis.diagnose_member(
                expected, self._talos_state(expected)
            )
            if member and failures([member]):
                return member
            boot = self._check_boot(expected)
            if boot and failures([boot]):
                return boot
            if node.is_left_cordoned:
                return diagnosis.diagnose_cordoned_node(expected, node)
            if node_problem(expected, node):
                return diagnosis.diagnose_uninitialised_node(
                    expected, node, [cloud_finding, *ccm_failures] if cloud_finding else ccm_failures
                )
            return cloud_finding or member or boot
        talos = self._talos_state(expected)
        if nodes is None and talos == TalosState():
            return None
        # The CCM deletes a Node that is not Ready if it cannot find its VM.
        likely_cause = (
            self.on_site.cloud_problems.get(expected.name) if talos == TalosState() and not node else None
        )
        return diagnosis.diagnose_absent_node(
            expected, node, likely_cause or talos, is_known=nodes is not None, is_hosted=self.is_hosted
        )

    def _server_problems(self, expected: ExpectedNode) -> list[str]:
        try:
            errors = self._talos(expected).server_errors()
        except TemporaryError:
            return []  # the other checks say that it does not answer
        return list(diagnosis.server_problems(expected.name, errors))

    def _talos(self, expected: ExpectedNode) -> TalosNode:
        return TalosNode(expected.name, expected.route, self.talosconfig)

    def _check_boot(self, expected: ExpectedNode) -> Finding | None:
        try:
            boot = self._talos(expected).boot()
        except TemporaryError as error:
            if self.is_hosted:
                return failed("node-unreachable", f"{error}; {UNSIGNED_WORKER}")
            return unverified("not-checked", f"whether {expected.name} has ended its boot: {error}")
        return diagnosis.diagnose_boot(expected, boot)

    def _talos_state(self, expected: ExpectedNode) -> TalosState:
        node = self._talos(expected)
        try:
            if node.stage() is Stage.MAINTENANCE:
                return TalosState(in_maintenance=True)
            services = node.services()
        except TemporaryError as error:
            return TalosState(unreachable_reason=str(error).replace(expected.name, "it", 1))
        needed = {name: services[name] for name in ("etcd", "kubelet") if name in services}
        return TalosState(
            unhealthy={name: each.last_event for name, each in needed.items() if not each.healthy}
        )

    def _check_controller(self, controller: Workload) -> Iterator[Finding]:
        """Checks that a controller is available and, if it holds a token, that it reaches the site."""
        cluster = (
            self.health_checker.management
            if controller.cluster == "management"
            else self.health_checker.tenant
        )
        try:
            workload = cluster.workload(controller) if cluster else None
        except TenantryError as error:
            yield unverified("not-checked", f"{controller}: {error}")
            return
        holds_token = controller.cluster == "management"
        read_log = partial(recent_log, seconds=self._controllers.log_seconds.get(controller, LOG_SECONDS))
        logs = {
            (pod.name, container.name): (
                log_with_last_run if diagnosis.is_crash_looping(container, workload) else read_log
            )(cluster, controller.namespace, pod.name, container.name)
            for pod in (workload.pods if workload else ())
            for container in pod.containers
            if cluster and (holds_token or container.restarts)
        }
        last_lines = {key: lines[-1] for key, lines in logs.items() if lines}
        verdicts = []
        if holds_token and cluster and logs and (judge_log := self._controllers.judge_log):
            lines = [line for each in logs.values() for line in each or ()]
            verdicts.append(
                self._check_route_to_api(cluster, controller, logs) or judge_log(controller, lines)
            )
        cause = next(iter(failures(verdicts)), None)
        found = list(diagnosis.diagnose_controller(controller, workload, last_lines, cause))
        yield from found or [ok("controller", f"{controller} is available")]
        if holds_token and None in logs.values():
            yield unverified(
                "not-checked", f"whether {controller.name} reaches the site: its log cannot be read"
            )
        else:
            # A controller that is already reported as unwell gets no line that says it is fine.
            yield from failures(verdicts) if found else verdicts

    def _check_route_to_api(
        self, management: Kubernetes, controller: Workload, logs: Mapping[tuple[str, str], list[str] | None]
    ) -> Finding | None:
        """Reads the last minute again, of each log in which the tenant's API did not answer."""
        api = urlsplit(self.health_checker.tenant.server).netloc
        lines = [
            line
            for (pod, container), log in logs.items()
            if diagnosis.diagnose_route_to_api(controller, api, log or ())
            for line in recent_log(management, controller.namespace, pod, container, _API_LOG_SECONDS) or ()
        ]
        return diagnosis.diagnose_route_to_api(controller, api, lines)


def add_on_findings(tenant: Tenant[SiteSettings], kubeconfig: str) -> list[Finding]:
    """Checks that the network plugin, the load balancer and each add-on are installed, and run."""
    wanted = [
        *(ReleaseId(installations.SYSTEM_NAMESPACE, name) for name in installations.built_in_names(tenant)),
        *(ReleaseId(each.namespace, each.name) for each in installations.add_on_installations(tenant)),
    ]
    found: list[Finding] = []
    try:
        with PlainObjects(kubeconfig) as api:
            health = ReleaseHealth(api)
            for release in wanted:
                records = records_of(api, release)
                statuses = [each.status for each in records]
                # Only the listeners' objects have a remedy: a run makes them again.
                objects = listeners.possible_objects(tenant) if release == _LISTENERS else ()
                deleted = health.deleted(release, records, objects)
                found += diagnose_add_on(
                    tenant.name, release.name, statuses, health.stalled(release, records), deleted
                )
    except TenantryError as error:
        found.append(unverified("not-checked", f"its add-ons: {error}"))
    return found


def management_findings(management: Kubernetes, tenant: Tenant[SiteSettings]) -> list[Finding]:
    """Checks that the management cluster answers, and allows its controllers, or else its servers."""
    namespace = (management_namespace if tenant.has_ccm else hosting_namespace)(tenant.name)
    try:
        denied = management.missing_permissions(namespace)
    except TenantryError as error:
        return [failed("management-unreachable", f"the management cluster is needed: {error}")]
    if denied:
        problem = f"the management kubeconfig may not {', '.join(denied)}"
        return [
            failed("privilege-missing", f"{problem}; bind its user to a role that may, such as cluster-admin")
        ]
    return [ok("management", f"the management cluster answers at {management.server}, and lets it in")]
