"""Talos reads a manifest with Kubernetes's YAML library. So does kubectl, which is the reference here."""

import json

import pytest

from tenantry.provider.rollout.inline_manifests import matches, parse
from tests.support.site import run

pytestmark = pytest.mark.engine

SCALARS = """
    y Y yes No oN on OFF true tRUE ~ null Null nil 'y' "null" 0 -0 +1 0644 0o644 089 -017 0x1F -0x1f 0X1F 0b11
    1_000 _1 1_ 0x_1 1e3 1E+3 1e 741649e9 1e400 .5 5. 1.50 1_0.5 . 1.2.3 1:30 190:20:30.15 2024-01-01
    2024-01-01T10:00:00Z 9223372036854775808 123456789012345678901234567890 0x123456789abcdef012 = 100m 1Gi é
"""
STRUCTURES = """
kind: Widget
apiVersion: example.com/v1
metadata: {name: structures, labels: {a: b}}
base: &base {a: 1, b: 1}
other: &base {a: 2, c: 2}
merged: {<<: *base, c: 3}
mergedLists: {<<: [{a: 1}, {a: 2, b: 2}]}
mergedLast: {a: 0, <<: *base}
keys: {1: a, 0x10: b, 1.5: c, on: d, n: e, '2': f}
twice: {a: 1, a: 2}
tagged: [!!str 1, !!binary aGk=, !!float 1]
empty:
literal: |
  one
   two
folded: >-
  one
  two
escaped: "a\\tb\\u00e9"
plain: one
  two
"""


def as_kubectl_reads(text):
    read = run("kubectl", "label", "--local", "--filename=-", "--output=json", "absent-", given=text).stdout
    return json.loads(read)


def test_scalars_have_the_types_that_kubernetes_gives_them(programs):
    words = SCALARS.split()
    text = "kind: Widget\napiVersion: example.com/v1\nmetadata: {name: scalars}\nlist:\n"
    text += "".join(f"  - {each}\n" for each in words)
    pairs = zip(words, parse(text)[0]["list"], as_kubectl_reads(text)["list"], strict=True)
    assert [(word, ours, theirs) for word, ours, theirs in pairs if not matches(ours, theirs)] == []


def test_anchors_keys_and_blocks_are_read_as_kubernetes_reads_them(programs):
    (ours,), theirs = parse(STRUCTURES), as_kubectl_reads(STRUCTURES)
    assert {key: (ours[key], theirs[key]) for key in ours if not matches(ours[key], theirs[key])} == {}
