"""The order in which add-ons are installed."""

from tenantry.fleet.plan import installations
from tests.support import fleets

CHART = {"repository": "cilium", "chart": "a", "version": "1.0.0"}


def test_the_network_plugin_is_installed_first_and_the_load_balancer_before_the_rest(tmp_path):
    def order(**fields):
        tenant = fleets.tenant(tmp_path, loadBalancer=True, addOns={"z": CHART, "a": CHART}, **fields)
        return [each.name for each in installations.ordered_installations(fleets.plan(tenant).cluster)]

    assert order(cni="cilium") == ["cilium", "metallb", "metallb-addresses", "z", "a"]
    assert order(cni="none") == ["z", "metallb", "metallb-addresses", "a"]
