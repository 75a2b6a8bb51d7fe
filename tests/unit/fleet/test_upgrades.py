"""Which versions a running cluster may move to."""

import pytest

from tenantry.fleet.plan import upgrades
from tenantry.fleet.schema.values import parse_release


@pytest.mark.parametrize(
    ("wanted", "running", "former", "words"),
    [
        ("1.35.0", ["1.34.3"], None, ""),
        ("1.36.0", ["1.34.3"], None, "go to 1.35 first"),
        ("1.36.0", ["1.34.3", "1.35.0"], None, "go to 1.35 first"),
        ("1.34.2", ["1.34.3"], None, "cannot go down"),
        ("1.34.3", ["1.34.3", "1.35.0"], None, ""),
        ("1.34.2", ["1.34.3", "1.35.0"], None, "cannot go down"),
        ("1.34.3", ["1.35.0"], "1.34.3", ""),
    ],
)
def test_which_versions_are_refused(wanted, running, former, words):
    found = "".join(
        upgrades.version_problems(
            "kubernetes",
            parse_release(wanted),
            [*map(parse_release, running)],
            former and parse_release(former),
        )
    )
    assert words in found and bool(words) == bool(found)
