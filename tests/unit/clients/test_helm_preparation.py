"""What is done around Helm, on a cluster that only stores objects. The journey of add-ons has a real one."""

from itertools import count

import pytest
import yaml

from tenantry.clients.helm.keeping import KEPT, keep_objects
from tenantry.clients.helm.preparation import prepare
from tenantry.clients.helm.records import Record
from tenantry.clients.helm.releases import ReleaseId, owner_of, records_of
from tenantry.clients.helm.removal import prepare_removal
from tenantry.clients.helm.secret_rolls import roll_users
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.plan.manifests import KEEP, as_text
from tenantry.fleet.schema.add_ons import Installation, merged

WEB, OTHER = ReleaseId("web", "web"), ReleaseId("web", "other")
WIDGET = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": {"a": 1}}
DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "widgets.example.com"},
    "spec": {
        "group": "example.com",
        "names": {"kind": "Widget"},
        "versions": [{"name": "v1", "served": True}],
    },
}


def plain(kind, name, owner=None, **fields):
    place = {} if kind == "Namespace" else {"namespace": "web"}
    metadata = {"name": name, **place, **(owner.marks if owner else {})}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}


class Cluster:
    def __init__(self, *objects):
        self.stored, self.writes, self._versions = {}, [], count()
        self.widget_version = WIDGET["apiVersion"]
        for each in objects:
            self.create(each)
        self.writes.clear()

    def install(self, release, *objects, version=1, **content):
        manifest = "".join(f"---\n{as_text(each)}\n" for each in objects)
        data = Record({}, {"manifest": manifest, **content}).as_secret_data()
        labels = {"owner": "helm", "name": release.name, "status": "deployed", "version": str(version)}
        record = merged(
            plain("Secret", f"record-{release.name}", data=data), {"metadata": {"labels": labels}}
        )
        for each in (record, *(merged(each, {"metadata": release.marks}) for each in objects)):
            self.create(each)
        self.writes.clear()
        return self

    def serves(self, like):
        return self.served_version(like) == like["apiVersion"]

    def served_version(self, like):
        return self.widget_version if like["kind"] == "Widget" else like["apiVersion"]

    def forget_kinds(self):
        pass

    def get(self, like):
        return self.stored.get((like["kind"], like["metadata"]["name"]))

    def objects(self, version, kind, namespace="", **selectors):
        terms = [
            each.split("=")
            for each in selectors.get("labelSelector", "").split(",")
            if each and "!" not in each
        ]
        return [
            each
            for each in self.stored.values()
            if each["kind"] == kind and all(each["metadata"].get("labels", {}).get(k) == v for k, v in terms)
        ]

    def patch(self, like, change):
        key = like["kind"], like["metadata"]["name"]
        version = {"metadata": {"uid": key[1], "resourceVersion": str(next(self._versions))}}
        self.stored[key] = merged(merged(self.stored.get(key, {}), change), version)
        self.writes.append("/".join(key))

    def create(self, manifest):
        self.patch(manifest, manifest)

    def try_to_apply(self, manifest):
        self.create(manifest)
        return True


def prepare_manifests(cluster, *objects):
    prepare(cluster, Installation("web", "web", manifests=objects), objects)


def annotations(cluster, namespace):
    return cluster.stored["Namespace", namespace]["metadata"]["annotations"].items()


def test_only_what_helm_must_find_there_is_made_first():
    cluster = Cluster()
    objects = (
        WIDGET,
        DEFINITION,
        plain("Namespace", "web"),
        plain("Namespace", "apps"),
        plain("ConfigMap", "a"),
    )
    prepare_manifests(cluster, *objects)
    assert {key: owner_of(each) for key, each in cluster.stored.items()} == {
        ("CustomResourceDefinition", "widgets.example.com"): WEB,
        ("Namespace", "web"): WEB,
    }
    prepare_manifests(cluster.install(WEB, *objects), *objects)
    assert cluster.writes == []


def test_it_waits_until_a_new_kind_is_served():
    cluster = Cluster()
    cluster.widget_version = None
    with pytest.raises(TemporaryError, match="does not serve Widget"):
        prepare_manifests(cluster, WIDGET, DEFINITION)


def test_an_object_is_taken_over_unless_another_release_holds_it():
    held, free = plain("ConfigMap", "held"), plain("Namespace", "apps")
    cluster = Cluster(WIDGET | {"spec": {"a": 0}}, free).install(OTHER, held)
    prepare_manifests(cluster, WIDGET, held, free)
    assert [owner_of(cluster.get(each)) for each in (WIDGET, held, free)] == [WEB, OTHER, WEB]
    assert cluster.get(WIDGET)["spec"] == {"a": 1}
    assert KEPT.items() <= annotations(cluster, "apps")


def test_what_was_there_before_is_kept_and_not_applied_again():
    objects = plain("PersistentVolumeClaim", "older"), plain("ConfigMap", "new")
    cluster = Cluster(objects[0])
    prepare_manifests(cluster, *objects)
    keep_objects(cluster.install(WEB, *objects), set())
    older, new = yaml.safe_load_all(records_of(cluster, WEB)[0].manifest)
    assert (older["metadata"]["annotations"], new) == (KEEP, objects[1])
    assert KEEP.items() <= cluster.get(older)["metadata"]["annotations"].items()
    assert records_of(cluster, WEB)[0].prints(objects[0])


def test_a_namespace_that_was_only_offered_to_a_chart_goes_to_the_add_on_that_holds_it():
    cluster, namespace = Cluster(), plain("Namespace", "web")
    prepare(cluster, Installation("other", "web", chart="other"), [])
    assert owner_of(cluster.get(namespace)) == OTHER
    prepare_manifests(cluster.install(OTHER), namespace)
    cluster.install(WEB, namespace)
    prepare(cluster, Installation("third", "web", chart="third"), [])
    assert owner_of(cluster.get(namespace)) == WEB


def test_helm_is_kept_from_reusing_values_only_when_none_are_left():
    cluster = Cluster().install(WEB, config={"a": 1})
    prepare(cluster, Installation("web", "web", chart="web", values={"b": 1}), [])
    assert cluster.writes == []
    prepare(cluster, Installation("web", "web", chart="web", values={"a": None}), [])
    assert "config" not in records_of(cluster, WEB)[0].content


def test_a_namespace_in_use_is_kept_and_another_is_not():
    cluster = Cluster().install(OTHER, plain("Namespace", "web"), plain("Namespace", "apps"))
    keep_objects(cluster, {"web"})
    assert (KEEP.items() <= annotations(cluster, "web"), KEEP.items() <= annotations(cluster, "apps")) == (
        True,
        False,
    )
    assert records_of(cluster, OTHER)[0].manifest.count('"keep"') == 1
    cluster.install(OTHER, plain("Namespace", "web"))
    keep_objects(cluster, set())
    assert '"keep"' in records_of(cluster, OTHER)[0].manifest
    cluster.writes.clear()
    keep_objects(cluster, set())
    assert cluster.writes == []


def test_a_removal_forgets_objects_whose_kind_is_gone_and_knows_a_release_that_is():
    cluster = Cluster().install(WEB, WIDGET, plain("ConfigMap", "a"))
    cluster.widget_version = None
    assert (prepare_removal(cluster, WEB), prepare_removal(cluster, OTHER)) == (True, False)
    assert records_of(cluster, WEB)[0].manifest == f"---\n{as_text(plain('ConfigMap', 'a'))}\n"


def recorded(cluster):
    return list(yaml.safe_load_all(records_of(cluster, WEB)[0].manifest))


def test_a_removal_deletes_an_object_whose_kind_has_moved_to_another_version():
    cluster = Cluster().install(WEB, WIDGET)
    cluster.widget_version = "example.com/v2"
    prepare_removal(cluster, WEB)
    assert recorded(cluster) == [WIDGET | {"apiVersion": "example.com/v2"}]


@pytest.mark.parametrize("version", ["example.com/v2", None])
def test_manifests_can_be_edited_after_the_api_has_stopped_serving_what_they_had(version):
    cluster = Cluster().install(WEB, plain("ConfigMap", "a"), WIDGET)
    cluster.widget_version = version
    edited = [plain("ConfigMap", "a"), *([WIDGET | {"apiVersion": version}] if version else [])]
    prepare_manifests(cluster, *edited)
    assert recorded(cluster) == edited


def test_a_changed_secret_restarts_its_users_once_and_no_others():
    def workload(kind, name, **pod):
        return plain(kind, name, spec={"template": {"spec": pod}})

    secret = plain("Secret", "db", WEB, data={"password": "b2xk"})
    cluster = Cluster(
        secret,
        workload(
            "Deployment", "env", containers=[{"env": [{"valueFrom": {"secretKeyRef": {"name": "db"}}}]}]
        ),
        workload("StatefulSet", "volume", volumes=[{"secret": {"secretName": "db"}}]),
        workload("DaemonSet", "namesake", volumes=[{"configMap": {"name": "db"}}]),
    )
    assert not roll_users(cluster.install(WEB, secret), WEB)
    # A controller does this, or an upgrade that was killed and whose record is gone.
    cluster.patch(secret, {"data": {"password": "bmV3"}})
    assert not roll_users(cluster, WEB)
    cluster.install(WEB, secret | {"data": {"password": "bmV3"}}, version=2)
    assert not roll_users(cluster, OTHER)
    assert roll_users(cluster, WEB)
    assert not roll_users(cluster, WEB)
    assert cluster.writes == ["Deployment/env", "StatefulSet/volume", "Secret/db"]
