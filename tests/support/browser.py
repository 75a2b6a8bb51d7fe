import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

# Anything but loopback goes to a proxy that is not there.
_OFFLINE = [
    "--disable-quic",
    "--proxy-server=127.0.0.1:1",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
]


@contextmanager
def tab(**options):
    """Yields a page in Chromium, and fails on any console error, as from a script or a broken policy."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert chromium, "This test needs Chromium on PATH."
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=_OFFLINE) as browser,
    ):
        page, complaints = browser.new_page(**options), []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("dialog", lambda dialog: complaints.append(dialog.message))
        yield page
        assert complaints == []
