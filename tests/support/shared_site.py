"""One sandbox that many tests use in turn. Each finds it as it was just after its start."""

import shutil
from contextlib import contextmanager

from tests.support.site import eventually

# Where a test may leave something in the management cluster, apart from inside namespaces of its own.
_KINDS = (
    "namespaces,clusterroles,clusterrolebindings,customresourcedefinitions,validatingadmissionpolicies,"
    "validatingadmissionpolicybindings,validatingwebhookconfigurations,mutatingwebhookconfigurations,"
    "persistentvolumes,storageclasses"
)


class SharedSite:
    def __init__(self, site):
        self._site, self._folder = site, site.sandbox.folder
        site.sandbox.save_checkpoint()
        self._paths = set(self._listed_paths())
        self._fleet_files = {path: path.read_bytes() for path in site.fleet.iterdir() if path.is_file()}
        self._objects = self._management_objects()

    @contextmanager
    def lent(self, keep_in):
        """Yields a Site. What the test leaves on disk, its logs included, is then moved to `keep_in`."""
        # A namespace takes some seconds to go, so the last test did not wait for that.
        eventually(lambda: self._management_objects() == self._objects)
        site = type(self._site)(self._site.root, self._site.output, self._site.env)
        try:
            yield site
        finally:
            site.sandbox.restore_checkpoint()
            try:
                site.check_sandbox()
            finally:
                self._reset_files(keep_in)
                if added := self._management_objects() - self._objects:
                    self._site.management.kubectl("delete", "--wait=false", "--ignore-not-found", *added)
                    self._kill_pods_in(added)

    def _kill_pods_in(self, objects):
        """A real container would take its grace period, and the next test would wait for that."""
        for namespace in (each.partition("/")[2] for each in objects if each.startswith("namespace/hosted-")):
            at_once = "--all", "--force", "--grace-period=0", "--wait=false"
            self._site.management.kubectl("delete", "pods", "--namespace", namespace, *at_once)

    def _management_objects(self):
        def listed():
            # If the test had unplugged the management cluster, it is still starting.
            return self._site.management.kubectl("get", _KINDS, "--output=name", expect=None)

        return set(eventually(lambda: (done := listed()).returncode == 0 and done.stdout).split())

    def _listed_paths(self):
        root, run = self._folder.root, self._folder.run
        return [path for folder in (root, run, run / "logs") for path in folder.glob("*")]

    def _reset_files(self, keep_in):
        folder = self._folder
        added = [path for path in self._listed_paths() if path not in self._paths]
        for path in (*added, folder.fleet, folder.run / "state"):
            kept = keep_in / path.relative_to(folder.root)
            kept.parent.mkdir(parents=True, exist_ok=True)
            if path.exists() or path.is_symlink():
                shutil.move(path, kept)
        (folder.run / "state").mkdir()
        (folder.fleet / "tenants").mkdir(parents=True)
        for path, content in self._fleet_files.items():
            path.write_bytes(content)
        for log in (folder.log, folder.request_log):
            shutil.copy(log, keep_in / "run")
            log.write_text("")
