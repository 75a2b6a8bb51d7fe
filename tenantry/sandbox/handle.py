"""Starts, finds, steers and stops a sandbox, from another process."""

import json
import os
import shutil
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil
from filelock import FileLock

from tenantry.sandbox.faults import Fault
from tenantry.sandbox.record import (
    CONTROL_PORT,
    Folder,
    Options,
    SandboxError,
    SandboxRecord,
    is_alive,
)
from tenantry.sandbox.sites.kinds import description_of, setup_of
from tenantry.sandbox.sites.proxmox import equipment

_START_SECONDS = 180
_STOP_SECONDS = 15
# Many small servers share a few cores. With one thread each and fewer garbage collections, a control plane
# starts on a third less CPU time, for a quarter more memory.
_GO_SETTINGS = {"GOMAXPROCS": "1", "GOGC": "400"}
# A server's flag can name any host, such as an OIDC issuer. Go asks the proxy for all but loopback, and
# nothing listens there.
_NO_WAY_OUT = dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], "http://127.0.0.1:1")

# Nothing is pulled: the kubelet knows this image by the last part of its name.
_MANAGEMENT = """\
management:
  kubeconfig: {env: MANAGEMENT_KUBECONFIG}
  hosting: {image: "registry.example.com/tenantry-hosted:sandbox"}
"""
_FLEET = """\
# `tenantry sandbox up` writes this file each time, since each sandbox has addresses of its own.
apiVersion: tenantry/v1
{management}sites:
  dc1:
{settings}# Stand-ins, so that nothing is downloaded.
chartRepositories: {{cilium: "{charts}", metallb: "{charts}", sandbox: "{charts}"}}
backups: {{folder: ../run/backups}}
defaults: {{talos: 1.12.6, kubernetes: 1.34.3, dns: [{resolver}]{own_defaults}}}
"""


@dataclass(frozen=True)
class Sandbox:
    folder: Folder
    record: SandboxRecord

    @classmethod
    def find(cls, root: Path) -> Self | None:
        """Returns the sandbox that runs in this folder, or None."""
        folder = Folder(root.absolute())
        try:
            record = SandboxRecord.model_validate_json(folder.record.read_text())
        except (OSError, ValueError):
            return None
        return cls(folder, record) if record.process else None

    @classmethod
    def start(cls, root: Path, options: Options, programs: Sequence[Path]) -> Self:
        folder = Folder(root.absolute())
        try:
            _claim(folder)
            with FileLock(folder.root / ".lock"):
                if cls.find(root):
                    raise SandboxError(
                        f"A sandbox already runs in {root}. Stop it with: tenantry sandbox down"
                    )
                sandbox = cls._launch(folder, options, programs)
            management = _MANAGEMENT if options.management else ""
            record, kind = sandbox.record, description_of(options.kind)
            fleet = _FLEET.format(
                management=management,
                settings=kind.settings(record),
                own_defaults="".join(f", {key}: {value}" for key, value in kind.DEFAULTS.items()),
                resolver=record.subnet[53],
                charts=f"{record.factory}/charts",
            )
            (folder.fleet / "fleet.yaml").write_text(fleet)
            if options.equipped:
                sandbox.equip()
        except OSError as error:
            raise SandboxError(f"Cannot start a sandbox in {root}: {error.strerror}.") from None
        return sandbox

    @classmethod
    def _launch(cls, folder: Folder, options: Options, programs: Sequence[Path]) -> Self:
        shutil.rmtree(folder.run, ignore_errors=True)
        folder.run.mkdir(0o700)
        (folder.run / "state").mkdir()
        (folder.fleet / "tenants").mkdir(parents=True, exist_ok=True)
        # Nothing that runs in there needs a secret or a proxy of the user's.
        environment = {
            name: os.environ[name] for name in ("HOME", "PYTHONPATH", "TMPDIR") if name in os.environ
        }
        environment |= {**_GO_SETTINGS, **_NO_WAY_OUT, "PATH": os.pathsep.join(map(str, programs))}
        with folder.log.open("a") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tenantry.sandbox", folder.root, options.model_dump_json()],
                env=environment,
                cwd=folder.run,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        deadline = time.monotonic() + _START_SECONDS
        try:
            assert process.stdin
            with suppress(BrokenPipeError), process.stdin as given:
                given.write(json.dumps(dict(os.environ)).encode())
            while not (sandbox := cls.find(folder.root)):
                if process.poll() is not None or time.monotonic() > deadline:
                    last_line = folder.log.read_text().strip().rpartition("\n")[2]
                    raise SandboxError(f"The sandbox did not start. {last_line} (see {folder.log})")
                time.sleep(0.1)
        except BaseException:
            with suppress(psutil.NoSuchProcess):
                _end(psutil.Process(process.pid))
            raise
        return sandbox

    @property
    def endpoint(self) -> str:
        return description_of(self.record.options.kind).endpoint(self.record)

    def stop(self) -> None:
        if process := self.record.process:
            _end(process)
        shutil.rmtree(self.folder.run / "disks", ignore_errors=True)

    def set_up(self, script: str) -> None:
        """Carries out what `site-setup` prints, and keeps the credentials that it makes."""
        setup_of(self.record.options.kind)(self, script)

    def environment(self) -> dict[str, str]:
        folder, record = self.folder, self.record
        management = {"MANAGEMENT_KUBECONFIG": str(folder.kubeconfig)} if record.options.management else {}
        proxied = any(
            os.environ.get(name) for name in ("https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY")
        )
        direct = filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), str(record.subnet)])
        return {
            **description_of(record.options.kind).environment(folder, record),
            "TENANTRY_SANDBOX": str(folder.root),
            "TENANTRY_FLEET": str(folder.fleet),
            "PULUMI_BACKEND_URL": f"file://{folder.run / 'state'}",
            # Always the same, so that a Pulumi.TENANT.yaml from an earlier sandbox still opens.
            "PULUMI_CONFIG_PASSPHRASE": "tenantry-sandbox",
            **management,
            **(dict.fromkeys(["no_proxy", "NO_PROXY"], ",".join(direct)) if proxied else {}),
        }

    def inject(self, fault: Fault) -> None:
        self._ask("POST", "faults", fault.model_dump_json())

    def faults(self) -> list[Fault]:
        """Lists the active faults. The `times` of each is how often it will still strike."""
        return [Fault.model_validate(each) for each in json.loads(self._ask("GET", "faults"))]

    def clear_faults(self) -> None:
        self._ask("DELETE", "faults")

    def as_root(self, script: str) -> str:
        return self._ask("POST", "root", script)

    def equip(self) -> None:
        """Gives the site a PCI mapping and further storages."""
        self.as_root(equipment.script([f"pve{n}" for n in range(1, self.record.options.hosts + 1)]))

    def add_machine(self, address: str) -> None:
        self._ask("POST", "machines", address)

    def save_checkpoint(self) -> None:
        self._ask("PUT", "checkpoint")

    def restore_checkpoint(self) -> None:
        """Puts the site back as it was saved, ends all faults, and removes the machines added since."""
        self._ask("POST", "checkpoint/restore")

    def connects(self, sender: str, dest: str, port: int, protocol: str = "tcp", source: str = "") -> bool:
        """Says whether the firewalls let a connection through, without dialling anything.

        `source` is an address that the sender claims to have.
        """
        question = json.dumps([sender, source or sender, dest, protocol, port])
        return bool(json.loads(self._ask("POST", "connections", question)))

    def _ask(self, method: str, path: str, body: str = "") -> str:
        url, headers = (
            f"http://{self.record.address}:{CONTROL_PORT}/{path}",
            {"Authorization": self.record.control_token},
        )
        request = urllib.request.Request(url, body.encode(), headers, method=method)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, timeout=60
            ) as reply:
                return str(reply.read().decode())
        except urllib.error.HTTPError as error:
            raise SandboxError(error.read().decode()) from None
        except OSError as error:
            raise SandboxError(f"The sandbox does not answer ({error}); see {self.folder.log}.") from None


def _claim(folder: Folder) -> None:
    if not folder.marker.exists() and (folder.fleet.exists() or folder.run.exists()):
        raise SandboxError(
            f"{folder.root} has a stacks or run folder that no sandbox made. Choose another --dir."
        )
    folder.root.mkdir(parents=True, exist_ok=True)
    folder.marker.touch()


def _end(process: psutil.Process) -> None:
    """Terminates the process, and kills it if that takes too long. Its children die with it either way."""
    with suppress(psutil.NoSuchProcess):
        family = [process, *process.children(recursive=True)]
        process.terminate()
        if not _have_ended(family):
            process.kill()
            _have_ended(family)


def _have_ended(processes: list[psutil.Process]) -> bool:
    deadline = time.monotonic() + _STOP_SECONDS
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    psutil.wait_procs(processes, timeout=0)
    return not any(map(is_alive, processes))
