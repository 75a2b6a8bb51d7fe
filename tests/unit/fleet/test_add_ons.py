"""What an add-on may be, and the releases that `addOns` and `access` become."""

import json

import pytest

from tenantry.fleet.loading.file_warnings import find_warnings
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.plan import installations, manifests, role_bindings
from tenantry.fleet.schema.access import Access
from tenantry.fleet.schema.add_ons import AddOn, merged
from tests.support import fleets

CHART = {"repository": "cilium", "chart": "a", "version": "1.0.0"}
REFERENCE = {"$secret": "a"}
ENFORCE = manifests.POD_SECURITY_LABEL


def an_object(kind, name="a", labels=None, **fields):
    metadata = {"name": name, **({"labels": labels} if labels else {})}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}


def faults(folder, **fields):
    fleets.write(
        folder, {"acme": fleets.ACME | fields}, secrets={"a": {"env": "A_SECRET", "tenants": ["acme"]}}
    )
    return {each.field: each.message for each in load_fleet(folder).findings.get("acme", ())}


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ({"addOns": {"a" * 54: CHART}}, f"addOns.{'a' * 54}", "is not a name of up to"),
        ({"cni": "cilium", "addOns": {"cilium": CHART}}, "addOns.cilium", "choose another"),
        ({"addOns": {"tenantry-viewers": CHART}}, "addOns.tenantry-viewers", "choose another"),
        ({"access": {"viewers": [{"group": "a"}]}}, "access.viewers", "add `access.oidc`"),
        (
            {"addOns": {"a": CHART | {"namespace": "kube-system", "podSecurity": "restricted"}}},
            "addOns.a.podSecurity",
            "Talos exempts kube-system",
        ),
        (
            {
                "addOns": {
                    "a": CHART | {"podSecurity": "restricted"},
                    "b": CHART | {"podSecurity": "privileged", "namespace": "a"},
                }
            },
            "addOns.b.podSecurity",
            "add-on a makes namespace a restricted",
        ),
        (
            {
                "addOns": {
                    "a": CHART | {"podSecurity": "restricted"},
                    "b": {"manifests": [an_object("Namespace", labels={ENFORCE: "baseline"})]},
                }
            },
            "addOns.b.manifests[0]",
            "remove that, or the label",
        ),
        (
            {"addOns": {"a": CHART | {"values": {"env": [{"value": REFERENCE, "valueFrom": None}]}}}},
            "addOns.a.values.env",
            "where a secret is never put",
        ),
    ],
)
def test_a_fault_has_its_field_and_remedy(tmp_path, fields, field, words):
    found = faults(tmp_path, **fields)
    assert list(found) == [field]
    assert words in found[field]


def test_any_name_that_helm_takes_is_accepted_and_gives_a_namespace(tmp_path):
    names = ["kubelet-serving-cert-approver", "1.a", "a" * 53, "cilium-policies", "metallb"]
    tenant = fleets.tenant(tmp_path, cni="cilium", addOns=dict.fromkeys(names, CHART))
    made = installations.add_on_installations(tenant)
    assert [(each.name, each.namespace) for each in made] == [
        (name, name.replace(".", "-")) for name in names
    ]


def test_a_label_that_helm_overwrites_is_warned_of(tmp_path):
    labelled = [an_object("ConfigMap", by, {manifests.MANAGED_BY_LABEL: by}) for by in ("Helm", "kustomize")]
    fleet = load_fleet(
        fleets.write(tmp_path, {"acme": fleets.ACME | {"addOns": {"a": {"manifests": labelled}}}})
    )
    (found,) = find_warnings(fleet)
    assert (found.file.name, found.location[:4]) == ("acme.yaml", ("addOns", "a", "manifests", 1))


def test_a_secret_may_stand_beside_a_null(tmp_path):
    values = {"login": {"password": REFERENCE, "existingSecret": None}, "env": [{"value": REFERENCE}]}
    assert faults(tmp_path, addOns={"a": CHART | {"values": values}}) == {}


@pytest.mark.parametrize(
    ("data", "is_accepted"),
    [
        ({"username": "git", "password": REFERENCE}, True),
        ({"password": "{{ .password }}", "url": "https://${HOST}", "unused": ""}, True),
        ({"password": "ENC[AES256_GCM,data:Tr7o,iv:1=,tag:k=,type:str]"}, True),
        ({}, True),
        ({"username": "{{ .user }}", "password": "hunter2"}, False),
        ({"pin": 1234}, False),
    ],
)
def test_a_secret_object_is_accepted_unless_its_content_is_written_out(data, is_accepted):
    secret = an_object("Secret", stringData=data)
    for fields in ({"manifests": [secret]}, CHART | {"values": {"extraObjects": [secret]}}):
        if is_accepted:
            assert AddOn.model_validate(fields).model_dump(exclude_unset=True) == fields
        else:
            with pytest.raises(ValueError, match="a secret is never written here"):
                AddOn.model_validate(fields)


def test_a_reference_replaces_a_mapping_and_is_replaced_by_one():
    assert merged({"a": {"b": 1}, "c": REFERENCE}, {"a": REFERENCE, "c": {"d": 1}}) == {
        "a": REFERENCE,
        "c": {"d": 1},
    }


def test_a_level_reaches_each_add_on_in_the_namespace_and_the_manifest_that_holds_it(tmp_path):
    add_ons = {
        "holder": {"manifests": [an_object("Namespace", "a"), an_object("Namespace", "other")]},
        "a": CHART | {"podSecurity": "privileged"},
        "b": CHART | {"namespace": "a"},
    }
    holder, first, second = installations.add_on_installations(fleets.tenant(tmp_path, addOns=add_ons))
    assert [each.pod_security for each in (holder, first, second)] == [None, "privileged", "privileged"]
    assert [each["metadata"].get("labels") for each in holder.manifests] == [{ENFORCE: "privileged"}, None]


def test_of_an_object_that_is_written_twice_the_last_counts():
    first, last = an_object("ConfigMap", data={"a": "1"}), an_object("ConfigMap", data={"a": "2"})
    elsewhere = first | {"metadata": {"name": "a", "namespace": "other"}}
    assert manifests.to_apply([first, elsewhere, last], "a", {}) == (last, elsewhere)


def test_an_ordinary_object_is_spelt_as_the_release_stored_it():
    manifest = an_object("ConfigMap", data={"a": "{{ . }} <b> \u00e9 \\ud83d\\ude00", "b": 1.0, "c": None})
    assert manifests.chart_values([manifest]) == {"objects": [json.dumps(manifest)]}


def test_viewers_get_a_release_of_their_own_that_only_reads_and_reads_no_secret(tmp_path):
    tenant = fleets.tenant(tmp_path, access={"admins": ["ada"], "viewers": ["bob"]})
    access = Access.model_validate({"admins": ["ada"], "viewers": ["bob"]})
    role, *bindings = role_bindings.for_viewers(access)
    assert {verb for rule in role["rules"] for verb in rule["verbs"]} == {"get", "list", "watch"}
    assert not {"secrets", "*"} & {each for rule in role["rules"] for each in rule["resources"]}
    assert {each["roleRef"]["name"] for each in bindings} == {"view", role["metadata"]["name"]}
    assert all([one["name"] for one in each["subjects"]] == ["bob", "oidc:bob"] for each in bindings)
    assert installations.access_installations(tenant)[0].manifests == role_bindings.for_admins(access)
    assert access.users == ["ada", "bob"]


def test_every_binding_is_emptied_when_nobody_is_left():
    access = Access.model_validate({"admins": ["ada"], "viewers": ["bob"]})
    made = [*role_bindings.for_admins(access), *role_bindings.for_viewers(access)]
    bindings = {each["metadata"]["name"]: each["subjects"] for each in made if "subjects" in each}
    assert role_bindings.subjects_by_binding(access) == bindings
    assert role_bindings.subjects_by_binding(Access()) == {name: [] for name in bindings}
