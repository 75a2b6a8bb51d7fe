"""How an add-on that does not start is explained, from objects such as Kubernetes writes."""

import pytest
from pulumi import automation

from tenantry.automation.engine.events import Recorder
from tenantry.automation.engine.explanations import explaining
from tenantry.clients.helm.records import Record
from tenantry.clients.helm.release_health import ReleaseHealth
from tenantry.clients.helm.releases import ReleaseId
from tenantry.fleet.errors import TenantryError, bullet_list
from tenantry.fleet.findings import failures
from tenantry.fleet.health.add_ons import NOT_STARTED, diagnose_add_on
from tenantry.fleet.plan import listeners
from tenantry.fleet.plan.manifests import as_text
from tests.support import fleets

RELEASE = ReleaseId("apps", "web")
REFUSAL = 'Error creating: pods "a" is forbidden: violates PodSecurity "baseline:latest": privileged'


class Api:
    def __init__(self, *objects):
        self._objects = objects

    def objects(self, version, kind, namespace="", **_):
        return [each for each in self._objects if each["kind"] == kind]

    def get(self, like):
        named = (each for each in self.objects("", like["kind"]))
        return next((each for each in named if each["metadata"]["name"] == like["metadata"]["name"]), None)


def live(kind, name, owner=RELEASE, spec=None, **status):
    """`owner` is a release, or the name of another object."""
    marks = {"ownerReferences": [{"uid": owner}]} if isinstance(owner, str) else owner.marks
    metadata = {"name": name, "namespace": "apps", "uid": name, "generation": 1, **marks}
    spec = {"replicas": 1, **(spec or {})}
    return {"kind": kind, "metadata": metadata, "spec": spec, "status": {"observedGeneration": 1, **status}}


def event(about, reason, message, at="1", kind="Warning"):
    fields = {"type": kind, "reason": reason, "message": message, "lastTimestamp": at}
    return {"kind": "Event", "involvedObject": {"uid": about}, **fields}


def explained(*objects, records=()):
    return list(map(str, ReleaseHealth(Api(*objects)).stalled(RELEASE, records)))


def test_a_refusal_by_pod_security_is_found_on_the_replica_set_and_has_a_remedy():
    (text,) = explained(
        live("Deployment", "web"),
        live("ReplicaSet", "web-1", "web"),
        event("web-1", "FailedCreate", "an older one", at="0"),
        event("web-1", "FailedCreate", REFUSAL),
        event("web", "ScalingReplicaSet", "Scaled up", kind="Normal"),
        live("Deployment", "another", ReleaseId("apps", "another")),
        event("another", "Failed", "not ours"),
    )
    assert text.startswith(f"Deployment apps/web has 0 of 1 pods ready: {REFUSAL}. If")
    assert "`podSecurity: privileged`" in text


def test_a_pod_is_explained_by_its_claim_and_once_its_events_have_ended_by_its_status():
    unscheduled = {"type": "PodScheduled", "status": "False", "message": "unbound claims"}
    volumes = [{"persistentVolumeClaim": {"claimName": "data"}}]
    assert explained(
        live("StatefulSet", "db"),
        live("Pod", "db-0", "db", {"volumes": volumes}, conditions=[unscheduled]),
        live("PersistentVolumeClaim", "data", "nobody", phase="Pending"),
        event("data", "ExternalProvisioning", "waiting for \x1b[2Ja provisioner", kind="Normal"),
    ) == ["StatefulSet apps/db has 0 of 1 pods ready: waiting for [2Ja provisioner; unbound claims"]


def test_a_hook_that_has_not_ended_is_found_by_helms_record():
    hooks = [{"kind": "Job", "name": "migrate", "last_run": {"phase": "Running"}}]
    crashed = {"name": "sql", "state": {"terminated": {"exitCode": 2, "message": "a\nno such table"}}}
    assert explained(
        live("Job", "migrate", "nobody"),
        live("Pod", "migrate-a", "migrate", containerStatuses=[crashed]),
        records=[Record({}, {"hooks": hooks})],
    ) == ["Job apps/migrate has not completed: container sql exited with code 2 no such table"]


def test_what_is_ready_or_rolls_only_by_hand_is_not_named():
    by_hand = {"updateStrategy": {"type": "OnDelete"}}
    assert explained(
        live("Deployment", "web", replicas=1, readyReplicas=1, updatedReplicas=1),
        live("DaemonSet", "agent", spec=by_hand, desiredNumberScheduled=2, numberReady=2),
        live("DaemonSet", "old", desiredNumberScheduled=2, numberReady=2),
        live("Service", "inside", spec={"type": "ClusterIP"}),
    ) == ["DaemonSet apps/old has not finished rolling out"]


@pytest.mark.parametrize(
    ("statuses", "verdict"),
    [([], "warning"), (["failed"], "failed"), (["deployed"], "ok"), (["deployed", "failed"], "ok")],
)
def test_doctor_judges_an_add_on_with_nothing_stalled_by_its_records(statuses, verdict):
    assert [each.severity for each in diagnose_add_on("acme", "web", statuses, [])] == [verdict]


def test_doctor_names_a_listeners_deleted_objects_but_none_that_was_never_installed(tmp_path):
    def tenant(*keys):
        ports = [{"port": 443, "pools": "cp"}, {"port": 80, "pools": "empty"}]
        listed = {key: {"ports": ports} for key in keys}
        return fleets.tenant(tmp_path, loadBalancer=True, pools={"empty": {"count": 0}}, listeners=listed)

    service, relays = listeners.objects(fleets.plan(tenant("web")).cluster)
    manifest = "".join(f"---\n{as_text(each)}\n" for each in (service, relays))
    records = [Record({"labels": {"status": "deployed"}}, {"manifest": manifest})]

    def problems(*present):
        objects = listeners.possible_objects(tenant("web", "not-applied-yet"))
        deleted = ReleaseHealth(Api(*present)).deleted(RELEASE, records, objects)
        return [each.message for each in failures(diagnose_add_on("acme", "web", ["deployed"], [], deleted))]

    remedy = "was deleted; `tenantry up acme --force` makes it again"
    assert problems(service, relays) == []
    assert problems(relays) == [f"add-on web: Service apps/listener-web {remedy}"]
    assert problems(service) == [f"add-on web: DaemonSet apps/{relays['metadata']['name']} {remedy}"]


@pytest.mark.parametrize(
    ("cause", "seen", "expected"),
    [
        ("context deadline exceeded", ["old", "new"], "did not start within `readyTimeout`:\n  - new"),
        ("context deadline exceeded", [], "did not start within `readyTimeout`. `tenantry doctor` says"),
        ('ConfigMap "A" is invalid', ["old"], ': ConfigMap "A" is invalid'),
    ],
)
def test_the_runner_puts_the_last_explanation_in_the_place_of_helms_timeout(cause, seen, expected):
    recorder = Recorder(None)
    recorder.warnings = [f"Release web: {bullet_list(NOT_STARTED, [each])}" for each in seen]
    recorder.warnings.append(f"Release other: {bullet_list(NOT_STARTED, ['not ours'])}")
    recorder.errors = [
        'Release web: Helm release "apps/web" was created, but failed to initialize completely. Use Helm CLI '
        "to investigate: failed to become available within allocated timeout. Error: Helm Release "
        f"apps/web: {cause}"
    ]
    with pytest.raises(TenantryError) as raised, explaining(recorder):
        raise automation.CommandError(automation.CommandResult("", "", 1))
    assert expected in str(raised.value)
    assert "timeout." not in str(raised.value)
