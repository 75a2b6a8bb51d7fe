import pytest

from tenantry.fleet.route import Route


@pytest.mark.parametrize(
    ("text", "endpoint", "node"),
    [
        ("192.0.2.10", "192.0.2.10", "192.0.2.10"),
        ("10.0.0.5 via 192.0.2.10", "192.0.2.10", "10.0.0.5"),
        ("10.0.0.5 via 192.0.2.10:50005", "192.0.2.10:50005", "10.0.0.5"),
    ],
)
def test_a_route_keeps_the_text_that_a_state_holds(text, endpoint, node):
    route = Route.parse(text)

    assert (str(route), route.address, route.endpoint, route.node) == (text, "192.0.2.10", endpoint, node)
