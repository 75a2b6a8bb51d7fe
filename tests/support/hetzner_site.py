"""The Hetzner Cloud simulator, served from a thread of the test process.

It has no hypervisor, so a server that runs boots nothing. There is no Kubernetes and no Pulumi either.
An action ends when it is polled, or else after a second; until then its resources are locked.
"""

import itertools
import json
import socket
from contextlib import AsyncExitStack, contextmanager
from dataclasses import replace
from ipaddress import IPv4Network
from urllib.parse import parse_qs

import hcloud
import yaml
from aiohttp import web

from tenantry.fleet.loading.fleet import load_fleet
from tenantry.sandbox.faults import Fault, Faults
from tenantry.sandbox.sites.hetzner.api import routing
from tenantry.sandbox.sites.hetzner.model import wiring
from tenantry.sandbox.sites.hetzner.model.catalogue import LOCATIONS
from tenantry.sandbox.sites.hetzner.model.cloud import Cloud
from tenantry.sandbox.sites.hetzner.server import Server
from tenantry.sandbox.talos import image_factory
from tenantry.sites import kind_named
from tenantry.sites.hetzner.plan import labels
from tenantry.sites.plans import PlanContext
from tests.support import hcloud_schema
from tests.support.site import findings_in, in_process

TALOS = "1.12.6"

_PROBES = {("PUT", 403), ("PUT", 404)}


@contextmanager
def serving(thread, root, monkeypatch):
    """Serves a site on a `ServerThread`. On leaving, it holds each request to Hetzner's document."""
    site, services = HetznerSite(thread, root, monkeypatch), AsyncExitStack()
    try:
        thread.run(site.serve(services))
        site.set_up()
        yield site
    finally:
        thread.run(services.aclose())
    if hcloud_schema.is_available():
        assert hcloud_schema.misfits_in(site.requests()) == []


class HetznerSite:
    """Is site dc1 of a fleet. Each tenant's project has the tenant's name, and is made when first named."""

    def __init__(self, thread, root, patch):
        self._thread, self._patch, self._runs = thread, patch, itertools.count()
        self._request_log = root / "requests.jsonl"
        self.root, self.fleet = root, root / "stacks"
        self.cloud = Cloud(Faults(), IPv4Network(f"{self.address(64, 0)}/18"))
        self.network = f"{self.address(128, 0)}/17"
        self.endpoint = self.factory = None
        # The body of each answer, in the order of the request log.
        self.answers = []

    async def serve(self, services):
        api = Server(self.cloud, self._request_log).application
        api.middlewares.append(self._keep_answer)
        self.endpoint = f"{await self._listen(services, api)}/v1"
        self.factory = await self._listen(services, image_factory.application(set(), self.cloud.faults))
        services.callback(self.cloud.actions.abandon_all)

    async def _listen(self, services, application):
        listener = socket.create_server((self._thread.address, 0))
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        services.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener).start()
        return f"http://{self._thread.address}:{listener.getsockname()[1]}"

    @web.middleware
    async def _keep_answer(self, request, handler):
        response = await handler(request)
        self.answers.append(response.body or b"")
        return response

    def set_up(self):
        (self.fleet / "tenants").mkdir(parents=True)
        (self.fleet / "tokens").mkdir()
        site = {
            "kind": "hetzner",
            "endpoint": self.endpoint,
            "token": {"file": "tokens/{tenant}"},
            "locations": list(LOCATIONS),
            "imageFactory": self.factory,
            "network": self.network,
        }
        defaults = {"talos": TALOS, "kubernetes": "1.34.3"}
        fleet = {"apiVersion": "tenantry/v1", "sites": {"dc1": site}, "defaults": defaults}
        (self.fleet / "fleet.yaml").write_text(json.dumps(fleet, indent=1))
        self.setenv(TENANTRY_FLEET=str(self.fleet), PULUMI_CONFIG_PASSPHRASE="a passphrase")

    def setenv(self, **variables):
        for name, value in variables.items():
            self._patch.setenv(name, value)

    # The fleet's files

    def address(self, third, fourth):
        return str(self._thread.subnet[256 * third + fourth])

    def write_tenant(self, name, **fields):
        self.project(name)
        (self.fleet / "tenants" / f"{name}.yaml").write_text(yaml.safe_dump({"site": "dc1", **fields}))

    def write_token(self, name, token):
        (self.fleet / "tokens" / name).write_text(f"{token}\n")

    @contextmanager
    def editing(self, name="fleet.yaml"):
        data = yaml.load((self.fleet / name).read_text(), yaml.CSafeLoader)
        yield data
        (self.fleet / name).write_text(yaml.dump(data, Dumper=yaml.CSafeDumper))

    def configure(self, **changes):
        """Sets keys of the site in fleet.yaml."""
        with self.editing() as fleet:
            fleet["sites"]["dc1"] |= changes

    def enable_controllers(self):
        """Names a management cluster, at which nothing listens."""
        kubeconfig = {
            "current-context": "management",
            "contexts": [{"name": "management", "context": {"cluster": "management", "user": "admin"}}],
            "clusters": [
                {"name": "management", "cluster": {"server": f"https://{self.address(0, 10)}:6443"}}
            ],
            "users": [{"name": "admin", "user": {"token": "unused"}}],
        }
        self.setenv(MANAGEMENT_KUBECONFIG=json.dumps(kubeconfig))
        with self.editing() as fleet:
            fleet["management"] = {"kubeconfig": {"env": "MANAGEMENT_KUBECONFIG"}}

    # The product

    @property
    def kind(self):
        return kind_named("hetzner")

    @property
    def settings(self):
        return load_fleet(self.fleet).sites["dc1"]

    def tenant(self, name):
        return load_fleet(self.fleet).tenant(name)

    def plan(self, name, *, to_write=True):
        tenant = self.tenant(name)
        return self.kind.plan(tenant, self.kind.observe(tenant, to_write=to_write), PlanContext())

    def diagnose(self, name):
        """Returns what the site's kind tells `doctor` about the tenant, with its findings about the site."""
        return self._report(self.kind.diagnose, name)

    def audit(self, name):
        """Returns what the site's kind tells `audit` about the tenant, with its findings about the site."""
        return self._report(self.kind.audit, name)

    def _report(self, ask, name):
        tenant = self.tenant(name)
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

    def hcloud(self, name, *, read_only=False):
        """Returns Hetzner's own Python client, with one of the project's tokens."""
        project = self.project(name)
        token = project.read_only_token if read_only else project.token
        return hcloud.Client(token, api_endpoint=self.endpoint, poll_interval=0.02, poll_max_retries=1000)

    # The projects' owner, whose requests are not logged, counted or struck by faults on requests

    def project(self, name):
        """Returns the project. A new one has a token file, and a snapshot of Talos with no extensions."""
        if name not in self.cloud.projects:
            self.write_token(name, self._thread.call(self.cloud.add_project, name).token)
            self.add_snapshot(name)
        return self.cloud.projects[name]

    def add_snapshot(self, name, talos=TALOS, schematic=image_factory.VANILLA, architecture="x86"):
        """Adds a snapshot with the labels that Tenantry looks for, and returns its id."""
        marks = {labels.TALOS: talos, labels.SCHEMATIC: labels.schematic_label(schematic)}
        arguments = (self.project(name), f"v{talos}", schematic, marks, architecture)
        return self._thread.call(self.cloud.add_snapshot, *arguments).id

    def admin(self, name, method, path, /, **body):
        """Makes a request, whose `path` may have a query, and ends its actions, which must succeed."""
        project, (bare, _, query) = self.project(name), path.partition("?")

        def request():
            route, resource_id = routing.find(method, bare)
            earlier = set(project.actions)
            _, answer = route.serve(routing.Call(self.cloud, project, resource_id, parse_qs(query)), body)
            for action in [each for each in project.actions.values() if each.id not in earlier]:
                self.cloud.actions.end(action)
                assert action.error is None, action.error
            return answer

        return self._thread.call(request)

    def settle(self):
        """Ends every action that is running, as time would."""
        self._thread.call(self.cloud.actions.end_all)

    def listed(self, name, collection):
        """Returns all of a project's `servers`, `volumes` and so on, as the API shows them, by name."""
        found, page = {}, 1
        while page:
            answer = self.admin(name, "GET", f"/{collection}?per_page=50&page={page}")
            found |= {each["name"] or each["id"]: each for each in answer[collection]}
            page = answer["meta"]["pagination"]["next_page"]
        return found

    def _add(self, project, kind, /, **body):
        made = self.admin(project, "POST", f"/{kind}s", **body)[kind]
        return self.admin(project, "GET", f"/{kind}s/{made['id']}")[kind]

    def add_server(self, project, name, **fields):
        """Makes a server that runs, and returns it as the API shows it. So do the other `add_` methods."""
        usual = {"server_type": "cx23", "image": "ubuntu-24.04", "location": "fsn1"}
        return self._add(project, "server", name=name, **usual | fields)

    def add_volume(self, project, name, **fields):
        usual = {"size": 10} | ({} if "server" in fields else {"location": "fsn1"})
        return self._add(project, "volume", name=name, **usual | fields)

    def add_load_balancer(self, project, name, **fields):
        usual = {"load_balancer_type": "lb11", "location": "fsn1"}
        return self._add(project, "load_balancer", name=name, **usual | fields)

    def add_network(self, project, name, **fields):
        subnet = {"type": "cloud", "network_zone": "eu-central"}
        usual = {"ip_range": self.network, "subnets": [subnet]}
        return self._add(project, "network", name=name, **usual | fields)

    def add_primary_ip(self, project, name, **fields):
        return self._add(project, "primary_ip", name=name, **{"type": "ipv4", "location": "fsn1"} | fields)

    def connects(self, source, dest, port, protocol="tcp"):
        """Says whether the firewalls would pass a connection. Nothing is dialled."""
        return wiring.connects(self.cloud, source, dest, protocol, port)

    def save(self):
        """Returns the cloud's state, so that many tests can start from work that was done once."""
        return self._thread.call(self.cloud.save)

    def restore(self, saved):
        self._thread.run(self.cloud.restore(saved))
        for name, project in self.cloud.projects.items():
            self.write_token(name, project.token)

    # Faults and the request log

    @contextmanager
    def fault(self, **fields):
        faults, fault = self.cloud.faults, Fault(**fields)
        faults.active.append(fault)
        try:
            yield
        finally:
            faults.active = [each for each in faults.active if each is not fault]

    def requests(self):
        return [json.loads(line) for line in self._request_log.read_text().splitlines()]

    def forget_requests(self):
        """Empties the log, for a test that has broken the document on purpose."""
        self._request_log.write_text("")
        self.answers.clear()

    @contextmanager
    def recording(self):
        """Yields a list that, after the block, holds the requests that were made in it."""
        start, made = self._request_log.stat().st_size, []
        yield made
        made += map(json.loads, self._request_log.read_bytes()[start:].splitlines())

    @contextmanager
    def no_writes(self):
        """Allows only reads, and the write to nothing by which a client tells that a token is read-only."""
        with self.recording() as made:
            yield
        writes = [each for each in made if each["method"] != "GET"]
        assert [each for each in writes if (each["method"], each["status"]) not in _PROBES] == []
