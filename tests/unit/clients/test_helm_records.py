"""Helm's records: what is read from one, and that an edit changes only what it means to."""

import base64
import gzip

import pytest
import yaml

from tenantry.clients.helm.keeping import namespace_named
from tenantry.clients.helm.records import Record
from tenantry.fleet.plan.manifests import KEEP, as_text

MANIFEST = """\
---
# Source: a/templates/namespaces.yaml
apiVersion: v1
kind: Namespace
metadata: {name: own, labels: {a: "😀"}}
---
{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "other"}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: text}
data:
  text: |
    ---
    kind: Namespace
---
apiVersion: example.com/v1
kind: Widget
metadata: {name: a}
"""
RECORD = Record({"name": "a"}, {"manifest": MANIFEST, "config": {"a": 1}, "version": 3})


def test_a_record_comes_back_from_its_secret():
    assert Record.of({"metadata": RECORD.metadata, "data": RECORD.as_secret_data()}) == RECORD


@pytest.mark.parametrize(
    "packed",
    [b"not gzip", *map(gzip.compress, [b"[]", b"[" * 100_000, b'{"a": [%b{}]}' % (b"{}," * 500_000)])],
    ids=len,
)
def test_a_secret_that_holds_something_else_or_too_much_is_no_record(packed):
    data = {"release": base64.b64encode(base64.b64encode(packed)).decode()}
    assert Record.of({"metadata": {}, "data": data}) is None


def test_keeping_a_namespace_annotates_only_that_one_and_only_once():
    assert [RECORD.holds(namespace_named(name)) for name in ("own", "other", "text")] == [True, True, False]
    kept = RECORD.keeping(namespace_named("own"))
    (first, *rest), (before, *others) = (list(yaml.safe_load_all(each.manifest)) for each in (kept, RECORD))
    assert (first["metadata"], rest) == (before["metadata"] | {"annotations": KEEP}, others)
    assert kept.keeping(namespace_named("own")).content == kept.content


OWN = "apiVersion: v1, kind: Namespace, metadata: {name: own, labels: {a: b}}"
HOOKED = namespace_named("own") | {"metadata": {"name": "own", "annotations": {"helm.sh/hook": "test"}}}


def left_by_an_uninstall(record):
    """Helm reads the policy of each document, and not of the items in it."""
    return {
        item["metadata"]["name"]: each.get("metadata", {}).get("annotations", {}).items() >= KEEP.items()
        for each in yaml.safe_load_all(record.manifest)
        for item in each.get("items", [each])
    }


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(f"{{{OWN.replace('a: b', 'a: c, a: b')}}}", id="a label twice"),
        pytest.param(
            f"{{apiVersion: v1, kind: List, items: [{{{OWN}}}, {{{OWN.replace('own', 'other')}}}]}}",
            id="in a list",
        ),
        pytest.param(as_text(HOOKED), id="marked as a hook"),
    ],
)
def test_a_namespace_is_kept_however_the_release_has_written_it(text):
    record = Record({}, {"manifest": f"---\n{text}\n"})
    kept = record.keeping(namespace_named("own"))
    assert record.holds(namespace_named("own"))
    assert left_by_an_uninstall(kept) == left_by_an_uninstall(record) | {"own": True}
    assert kept.keeping(namespace_named("own")).content == kept.content
    assert kept.prints(HOOKED) == record.prints(HOOKED)


def test_objects_and_values_can_be_left_out():
    edited = RECORD.as_served(lambda each: None if each["kind"] == "Widget" else "v1").without_values()
    assert edited.content == {"manifest": MANIFEST[: MANIFEST.rindex("---")], "version": 3}
