"""The site's lists of hosts that are being emptied, or are dead."""

import pytest

from tenantry.fleet.errors import FileError
from tenantry.fleet.loading import digests
from tests.support import fleets


@pytest.mark.parametrize(
    ("site", "words"),
    [
        ({"draining": ["pve-*"]}, r"draining\[0\].*one host's name"),
        ({"lost": ["pve?"], "poweredOff": ["pve2"]}, r"lost\[0\].*one host's name"),
        ({"poweredOff": ["pve2"]}, "poweredOff.*pve2 is not in `lost`"),
        ({"lost": ["pve1"], "poweredOff": ["pve1", "pve2"]}, "poweredOff.*pve2 is not in `lost`"),
    ],
)
def test_a_wrong_list_is_refused(tmp_path, site, words):
    with pytest.raises(FileError, match=words):
        fleets.tenant(tmp_path, site)


def test_each_list_changes_the_fingerprint(tmp_path):
    sites = [{}, {"draining": ["pve2"]}, {"lost": ["pve2"]}, {"lost": ["pve2"], "poweredOff": ["pve2"]}]
    found = [digests.fingerprint(fleets.tenant(tmp_path, site)) for site in sites]
    assert len(set(found)) == len(sites)
