"""Values and manifests mean what the real Helm and kubectl take them to mean."""

import base64
import json
import random

import pytest
import yaml

from tenantry.fleet.go_scalars import key_of, value_of
from tests.support import composed
from tests.support.composed import CHART
from tests.support.site import run

pytestmark = pytest.mark.usefixtures("programs")

WORDS = """
    y Y yes yEs No oN on OFF true tRUE ~ null nULL nil 'y' "null" 0 -0 +1 00 0644 0o644 0O7 089 -017 0x1F
    0X1F 0x 0b11 0b-1 -0b1 0B1 1_000 _1 1_ 0x_1 1e3 1E+3 1e 741649e9 1e400 1e-7 .5 .5_0 ._5 -.5 5. 1.50 1_0.5
    1.2.3 1:30 2024-01-01 2024-01-01T10:00:00Z 9223372036854775807 123456789012345678901234567890 = 100m é
    0x123456789abcdef012 +0x8000000000000000 1000000.0 0.00001 16777217.0 1.10 inf .Nan . -0x1f
"""
_PIECES = [*"0018_.+-exobE", "0x", "0b", "0o", "e1", "77"]
_CHANCE = random.Random(0)
SCALARS = sorted(
    {*WORDS.split(), *("".join(_CHANCE.choices(_PIECES, k=_CHANCE.randint(1, 5))) for _ in range(600))}
    - {"-"}
)
STRUCTURES = """\
base: &base {a: 1, b: 1}
merged: {<<: *base, b: 3}
mergedLists: {<<: [{a: 1}, {a: 2, b: 2}]}
mergedLast: {a: 0, <<: *base}
sameKey: {yes: 1, on: 3}
empty:
kept: {a: null, b: [], c: {}, d: "", e: !!str 1}
literal: |
  one
   two
folded: >-
  one
  two
escaped: "a\\tb\\u00e9"
"""
ONLY_IN_FILES = """\
twice: {a: {b: 1}, a: {c: 2}}
mergedTwice: {<<: {a: 1, b: 1}, <<: {a: 2}, "<<": 3}
tagged: !!seq [!!binary aGk=, !!float 1, !!int "0x10", !!bool "yes", !!null ""]
last: |
  no newline follows"""
TEXT = STRUCTURES + "".join(
    f"s{index}:\n  value: {each}\n" + ("" if key_of(value_of(each)) is None else f"  key:\n    {each}: 0\n")
    for index, each in enumerate(SCALARS)
)
HEAD = "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: a, labels: {}}\n"


def as_json(data):
    """Go has one type of number here, and tells it from a boolean as Python does not."""
    return json.loads(json.dumps(data), parse_int=lambda n: [float(n)], parse_float=lambda n: [float(n)])


def indented(text, spaces):
    return "".join(f"{' ' * spaces}{line}\n" for line in text.splitlines())


def as_helm_reads(folder, *texts):
    chart = {
        "Chart.yaml": "{apiVersion: v2, name: echo, version: 1.0.0}",
        "templates/all.yaml": "values: {{ toJson .Values | b64enc }}",
    }
    composed.add(folder, chart | {f"{n}.yaml": text.encode() for n, text in enumerate(texts)})
    shown = run("helm", "template", folder, *(f"--values={folder}/{n}.yaml" for n in range(len(texts))))
    return json.loads(base64.b64decode(shown.stdout.partition("values: ")[2]))


def as_kubectl_reads(text):
    read = run("kubectl", "label", "--local", "--filename=-", "--output=json", "absent-", given=text).stdout
    return json.loads("[" + read.replace("}\n{", "},{") + "]")


def test_values_in_files(tmp_path):
    texts = [f"{TEXT}{ONLY_IN_FILES}", "base: {a: no}\n---\n---\nbase: {c: [1]}\n", "base: {c: [2]}"]
    files = {f"files/acme/{n}": text.encode() for n, text in enumerate(texts)}
    tenant = composed.acme(tmp_path, f'addOns: {{a: {{{CHART}, values: ["@0", "@1", "@2"]}}}}', files)
    assert as_json(tenant.spec.add_ons["a"].values) == as_json(as_helm_reads(tmp_path / "chart", *texts))


def test_inline_values(tmp_path):
    tenant = composed.acme(tmp_path, f"cni: cilium\ncilium:\n  values:\n{indented(TEXT, 4)}")
    assert as_json(tenant.spec.cilium.values) == as_json(as_helm_reads(tmp_path / "chart", TEXT))


def test_manifests_in_a_file(tmp_path):
    listed = "apiVersion: v1\nkind: ConfigMapList\nitems:\n- metadata: {name: b, labels: {}}\n"
    text = f"---\n# Nothing.\n---\n{listed}--- # A comment.\n{HEAD}{TEXT}{ONLY_IN_FILES}"
    tenant = composed.acme(tmp_path, 'addOns: {a: {manifests: "@m"}}', {"files/acme/m": text.encode()})
    assert as_json(tenant.spec.add_ons["a"].manifests) == as_json(as_kubectl_reads(text))


def test_a_manifest_in_json(tmp_path):
    data = {"a": "\N{ROCKET} é", "b": "\\ud83d\\ude80", "c": [1e22, 1e-7]}
    text = json.dumps({**yaml.safe_load(HEAD), "data": data}, indent="\t")
    tenant = composed.acme(tmp_path, 'addOns: {a: {manifests: "@m"}}', {"files/acme/m": text.encode()})
    assert as_json(tenant.spec.add_ons["a"].manifests) == as_json(as_kubectl_reads(text))


def test_an_inline_manifest(tmp_path):
    tenant = composed.acme(tmp_path, f"addOns:\n  a:\n    manifests:\n    -\n{indented(HEAD + TEXT, 6)}")
    assert as_json(tenant.spec.add_ons["a"].manifests) == as_json(as_kubectl_reads(HEAD + TEXT))
