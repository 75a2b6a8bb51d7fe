"""Kills a run, or lets the site fail it, and checks that later runs put everything right unaided."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil

from tenantry.automation.engine.run_folders import VARIABLE, lives
from tenantry.sites.proxmox.plan import ledger
from tests.support.site import TENANTRY, eventually

SMALL = {"pools": {"general": {"count": 1}}}
# A node leaves, another comes, and a release changes.
CHANGED = {"pools": {"other": {"count": 1, "taints": ["example.com/a=b:NoSchedule"]}}}
COMMANDS = {"create": ("up",), "update": ("up",), "destroy": ("destroy", "--yes")}


class Victim:
    """One tenant, which starts from nothing."""

    def __init__(self, site, number, name=None):
        self.site, self.number, self.name = site, number, name or f"t{number}"
        self.folder = site.root / f"tmp{number}"
        self.folder.mkdir()
        self.env = {"TMPDIR": str(self.folder)}

    def write(self, fields):
        self.site.write_tenant(self.name, id=self.number, **fields)

    def tenantry(self, *arguments, **options):
        return self.site.tenantry(*arguments, self.name, env=self.env, **options)

    def kill(self, phase, after_line, delay=0, *, once=lambda: True, with_its_watcher=False):
        """Sends SIGKILL to the run's process group, once its progress has shown the line and `once` holds."""
        with subprocess.Popen(
            [TENANTRY, *COMMANDS[phase], self.name],
            env=self.site.env | self.env,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as runner:
            said = []
            assert any(said.append(line) or after_line in line for line in runner.stderr), "".join(said)
            eventually(once)
            time.sleep(delay)
            for child in psutil.Process(runner.pid).children() if with_its_watcher else ():
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            os.killpg(runner.pid, signal.SIGKILL)

    def kill_a_backup(self):
        """Sends SIGKILL to a backup and its watcher while it reads the snapshot, which shows no progress."""

        def reads_the_snapshot(children):
            with suppress(psutil.Error):
                return any("snapshot" in each.cmdline() for each in children)

        for _ in range(10):
            with subprocess.Popen(
                [TENANTRY, "backup", self.name], env=self.site.env | self.env, start_new_session=True
            ) as runner:
                process = psutil.Process(runner.pid)
                while runner.poll() is None:
                    if reads_the_snapshot(children := process.children()):
                        for each in (process, *children):
                            with suppress(psutil.NoSuchProcess):
                                each.kill()
                        return
        raise AssertionError("every backup had ended before it could be killed")

    def processes(self):
        def is_ours(process):
            with suppress(psutil.Error):
                return lives(process) and process.environ().get(VARIABLE, "").startswith(f"{self.folder}/")

        return list(filter(is_ours, psutil.process_iter()))

    def ca(self):
        pools = {each["poolid"]: each.get("comment") for each in self.site.admin("GET", "/pools")}
        comment = pools.get(f"tenantry/{self.name}")
        return comment and ledger.decode(comment, self.name).ca

    @contextmanager
    def keeping_its_ca(self):
        before = self.ca()
        yield
        assert before in (None, self.ca())

    def assert_whole(self, nodes):
        site, names = self.site, {f"{self.name}-{node}" for node in nodes}
        ours = [
            row
            for row in site.admin("GET", "/cluster/resources", type="vm")
            if row["vmid"] // 1000 == 100 + self.number
        ]
        assert len(ours) == len(names)
        assert site.vms(self.name).keys() == site.cluster(self.name).nodes().keys() == names
        assert site.changes("preview", self.name, "--refresh") == []
        assert site.findings("audit", self.name, expect=0) == []
        for release in ("ccm", "csi-controller"):
            assert site.ask("GET", "/version", site.controller_token(self.name, release)).ok
        assert not json.loads(site.exported_state(self.name))["deployment"].get("pending_operations")
        self.assert_nothing_runs()

    def assert_gone(self):
        site = self.site
        lists = [
            site.admin("GET", path) for path in ("/cluster/resources", "/pools", "/storage", "/access/users")
        ]
        left = json.dumps(
            [*lists, site.admin("GET", "/access/acl"), site.volumes("local"), site.volumes("local-lvm")]
        )
        assert f"-{self.name}" not in left.replace("/", "-")
        assert f"-{100 + self.number}0" not in left.replace("/", "-")
        eventually(
            lambda: f"tenantry-{self.name} " not in site.management.kubectl("get", "namespaces").stdout
        )
        assert not list((site.root / "run/state/.pulumi/stacks").rglob(f"{self.name}.json"))
        self.assert_nothing_runs()

    def assert_nothing_runs(self):
        assert self.processes() == []
        assert list(self.folder.glob("tenantry-*")) == []

    def finish_up(self, nodes):
        """One run must make the tenant whole, with the CA that it had."""
        with self.keeping_its_ca():
            self.tenantry("up")
        self.assert_whole(nodes)

    def finish_destroy(self):
        """One run must leave nothing of the tenant."""
        self.tenantry(*COMMANDS["destroy"])
        self.assert_gone()
