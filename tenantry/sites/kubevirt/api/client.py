"""Connects to the host cluster. No failure is taken for an object's absence."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tenantry.clients.kubernetes.client import is_kubeconfig_text, kubeconfig_at
from tenantry.clients.kubernetes.plain_objects import PlainObjects
from tenantry.clients.waiting import Progress, wait_until
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.schema.values import SecretRef
from tenantry.sites.kubevirt.plan import objects
from tenantry.sites.kubevirt.plan.objects import Json, Kind
from tenantry.sites.kubevirt.settings import KUBECONFIG_VARIABLE, KubeVirtSettings

_KINDS = {each.name: each for each in vars(objects).values() if isinstance(each, Kind)}
_WAIT_SECONDS = 300


class NotInstalledError(TenantryError):
    code = "not-set-up"


class HostCluster(PlainObjects):
    """Takes an object as `Kind.named` gives it."""

    def find(self, like: Json) -> Json | None:
        with self._request(f"get {_describe(like)}"):
            return self._send("GET", self._path(like))

    def listed(self, kind: Kind, namespace: str = "") -> list[Json]:
        return list(self.objects(kind.version, kind.name, namespace))

    def change(self, live: Json, change: Json) -> None:
        """Merges a change into an object, unless another of its name has taken its place."""
        metadata = {**change.get("metadata", {}), "uid": live["metadata"]["uid"]}
        self.patch(live, {**change, "metadata": metadata})

    def rewrite(self, live: Json, parts: Json) -> None:
        """Replaces whole parts of an object, such as its `spec`, unless it has changed since it was read."""
        with self._request(f"update {_describe(live)}"):
            self._send("PUT", self._path(live), json={**live, **parts})

    def begin_deletion(self, live: Json) -> None:
        """Begins to delete this very object. A VM stays until its instance and its disk are gone."""
        policy = "Foreground" if live["kind"] == objects.VM.name else "Background"
        options = {"propagationPolicy": policy, "preconditions": {"uid": live["metadata"]["uid"]}}
        with self._request(f"delete {_describe(live)}"):
            self._send("DELETE", self._path(live), json=options)

    def delete_all(self, rows: Sequence[Json], progress: Progress) -> None:
        """Deletes these objects, and waits until they are gone."""

        def remaining() -> list[str]:
            found = ((row, self.find(row)) for row in rows)
            return [
                f"{_describe(row)} is still there: see its finalizers, and whether its host is up"
                for row, now in found
                if now and now["metadata"]["uid"] == row["metadata"]["uid"]
            ]

        for row in rows:
            progress(f"deleting {_describe(row)}")
            self.begin_deletion(row)
        self.wait("These were not deleted", remaining, progress)

    def allows(self, verb: str, kind: Kind, namespace: str = "") -> bool:
        """Asks whether the credential may do this. Without a namespace, that means in all of them."""
        return self.may(verb, kind.version.rpartition("/")[0], kind.plural, namespace)

    def version(self) -> str:
        with self._request("tell its version"):
            return str((self._send("GET", "/version") or {}).get("gitVersion", ""))

    def require_kubevirt(self) -> None:
        """A list of a kind that the cluster lacks would look empty."""
        for kind, name in ((objects.VM, "KubeVirt"), (objects.DATA_VOLUME, "CDI")):
            with self._request(f"list the kinds of {kind.version}"):
                served = self._send("GET", f"/apis/{kind.version}")
            if served is None:
                raise NotInstalledError(
                    f"{self.server} does not serve {kind.version}. Install {name} there, or correct the "
                    "site's `kubeconfig`."
                )

    def wait(
        self,
        heading: str,
        problems: Callable[[], Sequence[str]],
        progress: Progress = lambda _: None,
        seconds: int | None = None,
    ) -> None:
        seconds = seconds or _WAIT_SECONDS
        wait_until(problems, time.time() + seconds, f"{heading} within {seconds} s.", progress)

    def _resource(self, like: Mapping[str, Any]) -> Json:
        """Knows its few kinds without asking."""
        kind = _KINDS[like["kind"]]
        return {"name": kind.plural, "namespaced": kind.is_namespaced}


def _describe(row: Json) -> str:
    return f"{row['kind']} {objects.name_in(row)}"


def site_kubeconfig(reference: SecretRef) -> str:
    value = os.environ.get(reference.env or "", "").strip()
    if value and not is_kubeconfig_text(value) and not Path(value).is_absolute():
        # Pulumi runs in another folder.
        raise InputError(f"{reference} must hold the host cluster's kubeconfig, or its file's absolute path.")
    return kubeconfig_at(reference, "the host cluster's kubeconfig")


def connect(site: KubeVirtSettings) -> HostCluster:
    return HostCluster(site_kubeconfig(site.kubeconfig))


def connect_in_provider() -> HostCluster:
    """Our own provider has the site's environment, but not its files."""
    if not os.environ.get(KUBECONFIG_VARIABLE):
        raise InputError(f'{KUBECONFIG_VARIABLE} is not set. First run: eval "$(tenantry env)"')
    return HostCluster(site_kubeconfig(SecretRef(env=KUBECONFIG_VARIABLE)))
