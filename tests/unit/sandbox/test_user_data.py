import base64
import gzip

import pytest

from tenantry.sandbox.talos import user_data

CONFIG = b"version: v1alpha1\n" * 20


@pytest.mark.parametrize(
    "sent", [CONFIG, base64.b64encode(CONFIG), base64.encodebytes(gzip.compress(CONFIG, 0))]
)
def test_plain_text_base64_and_gzip_give_the_same_config(sent):
    assert user_data.decode(sent.decode(), "hcloud") == CONFIG.decode()


def test_an_archive_that_was_cut_short_is_refused():
    with pytest.raises(ValueError, match="unzipping"):
        user_data.decode(base64.b64encode(gzip.compress(CONFIG)[:-10]).decode(), "hcloud")


@pytest.mark.parametrize("platform", ["openstack", "cloudstack"])
def test_other_platforms_unpack_gzip_and_leave_base64_alone(platform):
    assert user_data.decode(gzip.compress(CONFIG), platform) == CONFIG.decode()
    assert user_data.decode(base64.b64encode(CONFIG), platform) == base64.b64encode(CONFIG).decode()


def test_only_openstack_and_nocloud_take_a_cloud_config_for_no_config():
    assert user_data.decode(b"#cloud-config\n", "openstack") == ""
    assert user_data.decode(b"#cloud-config \nhostname: a\n", "nocloud") == ""
    assert user_data.decode(b"#cloud-config\n", "cloudstack") == "#cloud-config\n"
