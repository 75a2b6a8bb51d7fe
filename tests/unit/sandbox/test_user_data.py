import base64
import gzip

import pytest

from tenantry.sandbox.talos import user_data

CONFIG = b"version: v1alpha1\n" * 20


@pytest.mark.parametrize(
    "sent", [CONFIG, base64.b64encode(CONFIG), base64.encodebytes(gzip.compress(CONFIG, 0))]
)
def test_plain_text_base64_and_gzip_give_the_same_config(sent):
    assert user_data.decode(sent.decode()) == CONFIG.decode()


def test_an_archive_that_was_cut_short_is_refused():
    with pytest.raises(ValueError, match="unzipping"):
        user_data.decode(base64.b64encode(gzip.compress(CONFIG)[:-10]).decode())
