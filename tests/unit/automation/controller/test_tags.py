"""A tenant's tags reach what the controller reports, as text."""

from collections import Counter

import prometheus_client
from prometheus_client.parser import text_string_to_metric_families

from tenantry.automation import terminal
from tenantry.automation.controller import pages
from tenantry.automation.controller.metrics import Metrics

AWKWARD = '<b>a</b> "x" \\ `y` {{ 1 }}'


def scraped_tags(replica):
    registry = prometheus_client.CollectorRegistry()
    registry.register(Metrics(replica.controller, Counter()))
    families = text_string_to_metric_families(prometheus_client.generate_latest(registry).decode())
    (tags,) = (each for each in families if each.name == "tenantry_tenant_tag")
    return {each.labels["key"]: each.labels["value"] for each in tags.samples}


def test_tags_reach_the_metrics_the_api_and_the_pages_as_text(sim):
    sim.fleet["defaults"]["tags"] = {"owner": "platform", "tenant": "shared"}
    sim.write_tenant("acme", id=1, tags={"owner": AWKWARD})
    replica = sim.start()
    assert scraped_tags(replica) == replica.tenant("acme")["tags"] == {"owner": AWKWARD, "tenant": "shared"}
    now = sim.clock.now()
    for page in (pages.fleet(replica.fleet(), now), pages.tenant(replica.tenant("acme"), now)):
        assert "&lt;b&gt;a&lt;/b&gt; &#34;x&#34; \\ `y` {{ 1 }}" in page


def test_the_last_tags_outlast_a_file_that_is_broken_or_gone(sim):
    sim.write_tenant("acme", id=1, tags={"owner": "payments"})
    replica = sim.start()
    sim.tenants["acme"]["count"] = 1
    sim.push()
    assert (replica.states(), scraped_tags(replica)) == ({"acme": "InvalidFile"}, {"owner": "payments"})
    del sim.tenants["acme"]
    sim.push()
    assert (replica.states(), scraped_tags(replica)) == ({"acme": "Orphaned"}, {"owner": "payments"})


def test_on_one_line_no_value_can_pass_for_another_tag():
    assert terminal.pairs({"a": "b", "c": 'd" e=f'}) == 'a=b c="d\\" e=f"'
