"""What a preview and a pull request's comment say of a Hetzner tenant."""

from tenantry.automation.batch import Outcome
from tenantry.automation.cli.commands import preview
from tenantry.automation.pull_requests import report
from tenantry.automation.pull_requests.branches import base_of, proposal_of
from tests.support import hetzner_fleets as hetzner
from tests.support.fleets import ACME
from tests.support.forge import commit


def outcome_of(plan):
    return Outcome("acme", None, None, [], [], 0, plan, [])


def test_the_comment_has_the_price_and_the_types_that_are_chosen(tmp_path):
    stacks, scratch = tmp_path / "repository/stacks", tmp_path / "scratch"
    commit(hetzner.write(stacks).parent)
    hetzner.write(stacks, {"acme": ACME | {"controlPlane": {"cpu": 3}}})
    proposal = proposal_of(base_of(stacks, "main", scratch), None, scratch)
    (told,) = report.of(proposal, [outcome_of(hetzner.plan(proposal.guarded.tenant("acme")))]).data["tenants"]
    assert told["price"] == {"currency": "EUR", "monthly": "10.88", "today": "0.00", "change": "10.88"}
    first, price, *rest = told["summary"]
    assert first == "A new cluster of 1 node, at an address given by the site"
    assert price.startswith("Price: 10.88 EUR a month")
    assert "+ acme-cp-1 on fsn1: cx33, with 4 vCPUs, 8Gi of memory, 80Gi of disk" in rest
    assert any(line.startswith("Quota: 4 vCPUs") for line in rest)


def test_a_preview_gives_the_price_even_if_nothing_changes(tmp_path, capsys):
    acme = hetzner.tenant(tmp_path)
    preview._show(outcome_of(hetzner.plan(acme, hetzner.applied(hetzner.plan(acme)))))
    assert capsys.readouterr().out.splitlines() == [
        "acme: no changes",
        "  Price: 8.88 EUR a month (as today), without VAT, traffic, snapshots and volumes",
    ]
