"""A workstation with kubectl and the real kubelogin, whose user signs in at a Gitea."""

import re
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import urljoin

from tenantry.clients.connections import session_trusting
from tenantry.toolchain import cache, golang
from tests.support.gitea import PASSWORD

MODULE = Path(__file__).parents[1] / "kubelogin"
# Where kubelogin waits for the browser, unless it is told otherwise.
REDIRECT_URIS = ["http://localhost:8000", "http://localhost:18000"]


def plugin_folder():
    """Builds kubelogin, once, under the name by which kubectl finds the plugin `oidc-login`."""

    def build(folder):
        golang.build(MODULE, ["github.com/int128/kubelogin"], {}, folder, print)
        (folder / "kubelogin").rename(folder / "kubectl-oidc_login")

    return cache.fill(cache.entry("kubelogin", golang.module_contents(MODULE)), build)


class Workstation:
    def __init__(self, user, home, kubectl, kubeconfig, ca_file):
        home.mkdir()
        self._user, self._command = user, [kubectl, f"--kubeconfig={kubeconfig}"]
        self._env = {"HOME": home, "PATH": f"{kubectl.parent}:{plugin_folder()}", "SSL_CERT_FILE": ca_file}
        self._browser = session_trusting(ca_file)

    def kubectl(self, *arguments):
        """Returns all that it prints. kubelogin finds no browser on PATH, and so prints where to sign in."""
        with subprocess.Popen(
            [*self._command, *arguments],
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            lines = []
            for line in process.stdout:
                lines.append(line)
                if asked := re.search(r"http://localhost:\d+", line):
                    self._sign_in(asked[0])
        return "".join(lines)

    def _sign_in(self, address):
        page = self._open("GET", address)
        if "/user/login" in page.url:
            page = self._submit(page, "/user/login", user_name=self._user, password=PASSWORD)
        self._submit(page, "/login/oauth/grant", granted="true")

    def _submit(self, page, action, **fields):
        form = HiddenFields()
        form.feed(page.text)
        return self._open("POST", urljoin(page.url, action), data=form.values | fields)

    def _open(self, method, address, data=None):
        page = self._browser.request(
            method,
            address.replace("//localhost:", "//127.0.0.1:", 1),
            data=data,
            allow_redirects=False,
            timeout=60,
        )
        page.raise_for_status()
        return self._open("GET", urljoin(address, page.headers["Location"])) if page.is_redirect else page


class HiddenFields(HTMLParser):
    def __init__(self):
        super().__init__()
        self.values = {}

    def handle_starttag(self, tag, attrs):
        if (field := dict(attrs)).get("type") == "hidden" and "name" in field:
            self.values[field["name"]] = field.get("value")
