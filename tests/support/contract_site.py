"""What the contract tests do with a simulated site of any kind, which is site dc1 of a fleet."""

import itertools
import json
import socket
from contextlib import contextmanager
from dataclasses import replace
from ipaddress import IPv4Address

import yaml
from aiohttp import web

from tenantry.clients.hosted.endpoint import EndpointService, with_hosted_address
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.sandbox.faults import Fault, Faults
from tenantry.sites import kind_named
from tenantry.sites.plans import PlanContext
from tests.support.fleets import HOSTING
from tests.support.site import findings_in, in_process


class ContractSite:
    """A subclass sets `kind_name`, serves its simulator with `faults`, and has `no_writes`."""

    def __init__(self, thread, root, patch):
        self._thread, self._patch, self._runs = thread, patch, itertools.count()
        self._request_log = root / "requests.jsonl"
        self.root, self.fleet = root, root / "stacks"
        self.faults = Faults()
        self.env = {}

    def setenv(self, **variables):
        self.env |= variables
        for name, value in variables.items():
            self._patch.setenv(name, value)

    async def _listen(self, services, application, tls=None):
        """Serves the application on a free port, and returns its URL."""
        listener = socket.create_server((self._thread.address, 0))
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        services.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener, ssl_context=tls).start()
        return f"{'https' if tls else 'http'}://{self._thread.address}:{listener.getsockname()[1]}"

    # The fleet's files

    def address(self, tenant_id, slot):
        return str(self._thread.subnet[256 * tenant_id + slot])

    def write_tenant(self, name, **fields):
        (self.fleet / "tenants" / f"{name}.yaml").write_text(yaml.safe_dump({"site": "dc1", **fields}))

    @contextmanager
    def editing(self, name="fleet.yaml"):
        data = yaml.load((self.fleet / name).read_text(), yaml.CSafeLoader)
        yield data
        (self.fleet / name).write_text(yaml.dump(data, Dumper=yaml.CSafeDumper))

    def enable_controllers(self, at=None):
        """Names a management cluster, at which nothing listens."""
        kubeconfig = {
            "current-context": "management",
            "contexts": [{"name": "management", "context": {"cluster": "management", "user": "admin"}}],
            "clusters": [
                {"name": "management", "cluster": {"server": f"https://{at or self.address(0, 10)}:6443"}}
            ],
            "users": [{"name": "admin", "user": {"token": "unused"}}],
        }
        self.setenv(MANAGEMENT_KUBECONFIG=json.dumps(kubeconfig))
        with self.editing() as fleet:
            fleet["management"] = {"kubeconfig": {"env": "MANAGEMENT_KUBECONFIG"}}

    def enable_hosting(self, slot=200):
        """Lets tenants be hosted, and returns the address that the management cluster shows for each."""
        self.enable_controllers()
        with self.editing() as fleet:
            fleet["management"]["hosting"] = HOSTING
        address = IPv4Address(self.address(0, slot))
        self._patch.setattr(EndpointService, "recorded_address", lambda _: address)
        return address

    # The product

    @property
    def kind(self):
        return kind_named(self.kind_name)

    @property
    def settings(self):
        return load_fleet(self.fleet).sites["dc1"]

    def tenant(self, name):
        return load_fleet(self.fleet).tenant(name)

    def plan(self, name, *, to_write=True):
        tenant = self.tenant(name)
        snapshot = self.kind.observe(tenant, to_write=to_write)
        return with_hosted_address(self.kind.plan(tenant, snapshot, PlanContext()))

    def diagnose(self, name):
        """Returns what the site's kind tells `doctor` about the tenant, with its findings about the site."""
        return self._report(self.kind.diagnose, name)

    def audit(self, name):
        """Returns what the site's kind tells `audit` about the tenant, with its findings about the site."""
        return self._report(self.kind.audit, name)

    def _report(self, ask, name):
        tenant = self.tenant(name)
        with self.no_writes():
            report = ask(tenant.site, [tenant])
        return replace(report.tenants[name], findings=[*report.findings, *report.tenants[name].findings])

    def tenantry(self, *arguments, expect=0, env=None):
        """Runs a command in this process, with a state backend that holds nothing."""
        backend = {"PULUMI_BACKEND_URL": f"file://{self.root}/state-{next(self._runs)}"}
        result = in_process(*arguments, env=backend | (env or {}))
        assert expect in (None, result.exit_code), f"exit {result.exit_code}:\n{result.output}"
        return result

    def findings(self, *arguments, expect=None, env=None):
        """Returns what `doctor` or `audit` says as (verdict, code, text), leaving out what is fine."""
        with self.no_writes():
            return findings_in(self.tenantry(*arguments, "--json", expect=expect, env=env).stdout)

    # Faults and the request log

    @contextmanager
    def fault(self, **fields):
        faults, fault = self.faults, Fault(**fields)
        faults.active.append(fault)
        try:
            yield
        finally:
            faults.active = [each for each in faults.active if each is not fault]

    def requests(self):
        return [json.loads(line) for line in self._request_log.read_text().splitlines()]

    @contextmanager
    def recording(self):
        """Yields a list that, after the block, holds the requests that were made in it."""
        start, made = self._request_log.stat().st_size, []
        yield made
        made += map(json.loads, self._request_log.read_bytes()[start:].splitlines())
