"""A running `tenantry run`, and a real Git remote for it to follow."""

import hashlib
import hmac
import json
import os
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress

import psutil
import requests
from aiohttp import web

from tenantry.automation.controller.web import Server
from tenantry.automation.engine.run_folders import VARIABLE, lives
from tests.support.forge import commit, git
from tests.support.site import TENANTRY, eventually

API_TOKEN = "api-token-0123456789abcdef"
WEBHOOK_SECRET = "webhook-secret-0123456789"


class Remote:
    """Is a bare repository, of which the sandbox's folder is a checkout."""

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


class Api:
    """Makes requests to a controller's web server."""

    def __init__(self, url, token):
        self.url, self.token = url, token

    def ask(self, path, method="GET", **options):
        login = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        return requests.request(method, self.url + path, **{"headers": login, "timeout": 60, **options})

    def webhook(self, body=b"{}", **headers):
        signature = hmac.new(WEBHOOK_SECRET.encode(), body, hashlib.sha256).hexdigest()
        headers = headers or {"X-Hub-Signature-256": f"sha256={signature}"}
        return self.ask("/webhook", "POST", data=body, headers=headers).status_code


@contextmanager
def serving(thread, controller, token=API_TOKEN, secret=WEBHOOK_SECRET):
    """Serves a controller of this process from a ServerThread, and yields its Api."""
    runner = web.AppRunner(Server(controller, token, secret).application(), shutdown_timeout=0.1)
    listener = socket.create_server(("127.0.0.1", 0))
    thread.run(runner.setup())
    thread.run(web.SockSite(runner, listener).start())
    try:
        yield Api(f"http://127.0.0.1:{listener.getsockname()[1]}", token)
    finally:
        thread.run(runner.cleanup())


class Replica(Api):
    """Is a `tenantry run` process."""

    def __init__(self, folder, env, *options, command=TENANTRY):
        folder.mkdir()
        self.folder, self.log = folder, folder / "log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [command, "run", "--listen=127.0.0.1:0", *options],
                env={**env, "TMPDIR": str(folder), "TENANTRY_WEBHOOK_SECRET": WEBHOOK_SECRET},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        (started,) = self.wait_for("started")
        super().__init__(started["url"], env.get("TENANTRY_API_TOKEN"))
        self.identity = started["replica"]

    def events(self, event=None, **fields):
        """Returns the matching lines of the log, every line of which must be JSON."""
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

    def tenant(self, name):
        reply = self.ask(f"/api/v1/tenants/{name}")
        return reply.json() if reply.ok else {"state": None, "commit": None, "runs": [], "conditions": []}

    def wait_until(self, name, **fields):
        with self._showing_the_log():
            return eventually(lambda: fields.items() <= (found := self.tenant(name)).items() and found, 420)

    def runs(self):
        """Returns the action and the tenant of each run that it has begun."""
        return [f"{each['action']} {each['tenant']}" for each in self.events("run-began")]

    def processes(self):
        """Returns its Pulumi and plugin processes, including those that have lost their parent."""

        def is_ours(process):
            with suppress(psutil.Error):
                return lives(process) and process.environ().get(VARIABLE, "").startswith(f"{self.folder}/")

        return list(filter(is_ours, psutil.process_iter()))

    def kill(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def stop(self, *, by_ctrl_c=False):
        if self.process.poll() is None:
            family = psutil.Process(self.process.pid).children(recursive=True)
            if by_ctrl_c:
                os.killpg(self.process.pid, signal.SIGINT)
            else:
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
def running(folder, env, *options, command=TENANTRY):
    replica = Replica(folder, env, *options, command=command)
    try:
        yield replica
    finally:
        replica.stop()


def message_of(view, kind):
    return next(each["message"] for each in view["conditions"] if each["type"] == kind)
