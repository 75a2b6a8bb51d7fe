"""The rollout and the simulator each read a manifest as Talos does."""

import pytest
import yaml

from tenantry.provider.rollout.inline_manifests import UnreadableError, matches, parse
from tenantry.sandbox.talos.manifests import objects_of

A, B = {"kind": "A"}, {"kind": "B"}


@pytest.mark.parametrize(
    ("contents", "objects"),
    [
        ("---\n# nothing\n---\nkind: A\n--- # next\n---\n{}\n---\nnull\n---\r\nkind: B\n---", [A, B]),
        ("kind: List\nitems: [{kind: A}, {kind: B}]\n---\nkind: AList\nitems: []", [A, B]),
        ('{\n\t"kind": "A", "a": 1e3, "b": "\\ud83d\\ude00"}', [A | {"a": 1000, "b": "\U0001f600"}]),
        ("kind: A\na: |\n  one\n  ---\n  two\n---\nkind: B", [A | {"a": "one\n---\ntwo"}, B]),
        ("kind: A\na: [y, No, off, ~, 'yes', yEs]", [A | {"a": [True, False, False, None, "yes", "yEs"]}]),
        (
            "kind: A\na: [0644, 0o17, 0x1f, 1_000, 1e3, 09, .5]",
            [A | {"a": [420, 15, 31, 1000, 1000, 9, 0.5]}],
        ),
        (
            "kind: A\na: [2024-01-01T00:00:00Z, 1:30, =, 1.2.3, !!str 1]",
            [A | {"a": ["2024-01-01T00:00:00Z", "1:30", "=", "1.2.3", "1"]}],
        ),
        ("kind: A\n9000: a\non: b\nc: 1\nc: 2", [A | {"9000": "a", "true": "b", "c": 2}]),
        (
            "kind: A\na: &a {b: 1, c: 1}\nd: {!!merge <<: *a, c: 2}",
            [A | {"a": {"b": 1, "c": 1}, "d": {"b": 1, "c": 2}}],
        ),
    ],
)
def test_a_good_manifest_matches_what_talos_makes_of_it(contents, objects):
    assert objects_of(contents) == objects
    assert parse(contents) == objects
    assert matches(parse(contents), objects)


def test_a_rare_form_matches_too():
    contents = "kind: A\na: [&x 1, &x 2, *x, !!binary aGk=, 12345678901234567891, 741649e999]"
    assert matches(parse(contents), [A | {"a": [1, 2, 2, "hi", 12345678901234567000, "741649e999"]}])


@pytest.mark.parametrize("value", ["2", "'1'", "[1]", "~", "1\nb: 1", "1\n---\nkind: B"])
def test_an_edit_does_not_match(value):
    assert not matches(parse(f"kind: A\na: {value}"), [A | {"a": 1}])


@pytest.mark.parametrize(
    "contents", ["", "a: b: c", "a: b", "text", "- kind: A", "{kind: A}", "kind: *a", "--- {kind: A}"]
)
def test_what_talos_rejects_is_unreadable(contents):
    with pytest.raises(UnreadableError):
        parse(contents)
    with pytest.raises((ValueError, yaml.YAMLError)):
        objects_of(contents)


def test_neither_nesting_nor_aliases_exhaust_the_runner():
    with pytest.raises(UnreadableError):
        parse("a: " + "[" * 5000)
    levels = [f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}], b: [*a{n}, *a{n}]}}" for n in range(100)]
    assert not matches(parse("\n".join(["kind: A", "a0: &a0 {}", *levels])), [A])
