"""A running `tenantry run`, and a real Git remote for it to follow."""

import hashlib
import hmac
import json
import os
import signal
import subprocess
from contextlib import contextmanager, suppress

import psutil
import requests

from tenantry.automation.engine.run_folders import VARIABLE, lives
from tests.support.forge import commit, git
from tests.support.site import TENANTRY, eventually

WEBHOOK_SECRET = "webhook-secret-0123456789"


class Remote:
    """The sandbox's folder is the checkout."""

    def __init__(self, site):
        self._root, self.url = site.root, str(site.root / "run/remote.git")
        (site.root / ".gitignore").write_text("/*\n!/stacks\n")
        commit(site.root)
        git(site.root, "init", "--quiet", "--bare", "--initial-branch=main", self.url)
        git(site.root, "remote", "add", "origin", self.url)
        self.push()

    def push(self):
        made = commit(self._root)
        git(self._root, "push", "--quiet", "--set-upstream", "origin", "main")
        return made


class Replica:
    def __init__(self, folder, env, *options):
        folder.mkdir()
        self.folder, self.log = folder, folder / "log"
        self.token = env.get("TENANTRY_API_TOKEN")
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [TENANTRY, "run", "--listen=127.0.0.1:0", *options],
                env={**env, "TMPDIR": str(folder), "TENANTRY_WEBHOOK_SECRET": WEBHOOK_SECRET},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        (started,) = self.wait_for("started")
        self.url, self.identity = started["url"], started["replica"]

    def events(self, event=None, **fields):
        """Every line of the log must be JSON."""
        text = self.log.read_text()
        assert "Traceback" not in text and "Tenantry failed with" not in text, text
        lines = map(json.loads, text.split("\n")[:-1])
        return [each for each in lines if event in (None, each["event"]) and fields.items() <= each.items()]

    def wait_for(self, event, count=1, **fields):
        def enough():
            assert self.process.poll() is None, self.log.read_text()
            return len(found := self.events(event, **fields)) >= count and found

        with self._showing_the_log():
            return eventually(enough, 300)

    def ask(self, path, method="GET", **options):
        login = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        return requests.request(method, self.url + path, **{"headers": login, "timeout": 60, **options})

    def tenant(self, name):
        reply = self.ask(f"/api/v1/tenants/{name}")
        return reply.json() if reply.ok else {"state": None, "commit": None, "runs": [], "conditions": []}

    def wait_until(self, name, **fields):
        with self._showing_the_log():
            return eventually(lambda: fields.items() <= (found := self.tenant(name)).items() and found, 420)

    def webhook(self, body=b"{}", **headers):
        signature = hmac.new(WEBHOOK_SECRET.encode(), body, hashlib.sha256).hexdigest()
        headers = headers or {"X-Hub-Signature-256": f"sha256={signature}"}
        return self.ask("/webhook", "POST", data=body, headers=headers).status_code

    def processes(self):
        """Pulumi and its plugins, whoever their parent is by now."""

        def is_ours(process):
            with suppress(psutil.Error):
                return lives(process) and process.environ().get(VARIABLE, "").startswith(f"{self.folder}/")

        return list(filter(is_ours, psutil.process_iter()))

    def kill(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def stop(self):
        if self.process.poll() is None:
            family = psutil.Process(self.process.pid).children(recursive=True)
            self.process.terminate()
            assert self.process.wait(150) == 0, self.log.read_text()
            assert [each for each in family if lives(each)] == self.processes() == []
            assert list(self.folder.glob("tenantry-*")) == []

    @contextmanager
    def _showing_the_log(self):
        try:
            yield
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.log.read_text()[-6000:]}") from None


@contextmanager
def running(folder, env, *options):
    replica = Replica(folder, env, *options)
    try:
        yield replica
    finally:
        replica.stop()


def message_of(view, kind):
    return next(each["message"] for each in view["conditions"] if each["type"] == kind)
