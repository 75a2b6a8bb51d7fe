"""A load that takes over an earlier one's work."""

from hypothesis import given
from hypothesis import strategies as st

from tenantry.fleet.loading.digests import fingerprint, tenants_differ
from tenantry.fleet.loading.fleet import Origin, load_fleet
from tests.support import fleets

TENANTS = st.dictionaries(
    st.sampled_from(["a", "b", "c"]),
    st.sampled_from(
        [
            b"id: 1\nsite: dc1\n",
            b"id: 2\nsite: dc1\n",
            b"# a line more\nid: 2\nsite: dc1\n",
            b"id: 3\nsite: dc1\npools: {general: {count: 9}}\n",
            b"id: 4\nsite: nowhere\n",
            b"id: [",
        ]
    ),
)
SITES = st.sampled_from([{}, {}, {"quota": {"cpu": 8}}, {"endpoint": "https://127.0.0.2:1"}])


def outcome(fleet):
    return fleet, {name: (each.settings, fingerprint(each)) for name, each in fleet.tenants.items()}


@given(TENANTS, TENANTS, SITES, SITES)
def test_it_gives_what_a_fresh_load_gives(tmp_path_factory, first, edits, first_site, second_site):
    base, branch = tmp_path_factory.mktemp("base"), tmp_path_factory.mktemp("branch")
    earlier = load_fleet(fleets.write(base, first, first_site))
    outcome(earlier)
    fleets.write(branch, first | edits, second_site)
    for origin in (Origin(base), Origin(base, base / "fleet.yaml")):
        fresh, reloaded = load_fleet(branch, origin), load_fleet(branch, origin, earlier=earlier)
        assert outcome(reloaded) == outcome(fresh)
        for name in earlier.tenants.keys() & fresh.tenants.keys():
            before = earlier.tenants[name]
            assert tenants_differ(before, reloaded.tenants[name]) == (
                fingerprint(before) != fingerprint(fresh.tenants[name])
            )
        earlier = reloaded


def test_a_file_that_is_the_same_is_not_checked_again(tmp_path):
    tenants = {"acme": fleets.ACME, "globex": {"id": 2, "site": "dc1"}}
    earlier = load_fleet(fleets.write(tmp_path / "one", tenants))
    later = load_fleet(
        fleets.write(tmp_path / "two", tenants | {"globex": {"id": 3, "site": "dc1"}}), earlier=earlier
    )
    assert later.tenants["acme"].spec is earlier.tenants["acme"].spec
    assert later.tenants["globex"].spec.id == 3


def test_one_tenant_can_be_read_alone(tmp_path):
    fleets.write(tmp_path, {"acme": fleets.ACME, "acme-two": {"id": 2, "site": "dc1"}})
    assert load_fleet(tmp_path, only="acme").names() == ["acme"]
