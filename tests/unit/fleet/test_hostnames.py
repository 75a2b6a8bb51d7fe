import pytest

from tenantry.fleet.errors import FileError
from tenantry.fleet.loading.digests import fingerprint
from tenantry.fleet.plan.cluster import static_machines
from tests.support import fleets

ONE, TWO = "127.64.1.200", "127.64.1.201"


def named(folder, hostnames):
    return fleets.tenant(folder, pools={"metal": {"addresses": [ONE, TWO], "hostnames": hostnames}})


def test_a_static_machine_may_keep_a_name_of_its_own(tmp_path):
    tenant = named(tmp_path, {ONE: "rack1"})
    assert [each.name for each in static_machines(tenant)] == ["rack1", "acme-metal-127-64-1-201"]
    assert fingerprint(tenant) != fingerprint(named(tmp_path, {ONE: "rack2"}))


@pytest.mark.parametrize(
    ("hostnames", "words"),
    [
        ({"127.64.1.202": "rack1"}, "not among this pool's `addresses`"),
        ({ONE: "rack1", TWO: "rack1"}, "another node"),
        ({ONE: "acme-cp-3"}, "another node"),
        ({ONE: "acme-metal-127-64-1-201"}, "another node"),
    ],
)
def test_a_name_belongs_to_one_listed_machine(tmp_path, hostnames, words):
    with pytest.raises(FileError, match=words):
        named(tmp_path, hostnames)
