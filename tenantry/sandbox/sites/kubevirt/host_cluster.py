"""The stand-ins' view of the host cluster: a watched copy of its objects, which their own writes update."""

import asyncio
from collections import defaultdict
from typing import NoReturn

from tenantry.sandbox import background
from tenantry.sandbox.kubernetes.client import Client, Json, KubernetesError
from tenantry.sandbox.sites.kubevirt import objects
from tenantry.sandbox.sites.kubevirt.objects import Kind, at, is_leaving, place_of, uid_of

_WATCHED = (
    *(objects.KUBEVIRT, objects.VM, objects.VMI, objects.DATA_VOLUME, objects.STORAGE_PROFILE),
    *(objects.STORAGE_CLASS, objects.CLAIM, objects.VOLUME, objects.POD, objects.QUOTA, objects.SERVICE),
)


class HostCluster:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.changed = asyncio.Event()
        self._objects: dict[Kind, dict[tuple[str, str], Json]] = defaultdict(dict)
        self._listed: set[Kind] = set()
        # The reply to a write may come after the news that its object is gone.
        self._deleted: set[str] = set()

    @property
    def is_listed(self) -> bool:
        return self._listed == set(_WATCHED)

    @property
    def feature_gates(self) -> list[str]:
        path = "spec.configuration.developerConfiguration.featureGates"
        return [gate for each in self.all(objects.KUBEVIRT) for gate in at(each, path, ())]

    def all(self, kind: Kind, namespace: str | None = None) -> list[Json]:
        return [each for (place, _), each in self._objects[kind].items() if namespace in (None, place)]

    def find(self, kind: Kind, namespace: str, name: str) -> Json | None:
        return self._objects[kind].get((namespace, name))

    async def network_policies(self, namespace: str) -> list[Json]:
        try:
            return list((await self.client.get(objects.NETWORK_POLICY.path(namespace)))["items"])
        except KubernetesError:
            raise ConnectionError("the pod network is not ready") from None

    async def create(self, kind: Kind, thing: Json) -> Json:
        return self._keep(kind, await self.client.request("POST", kind.path(place_of(thing)[0]), thing))

    async def replace(self, kind: Kind, thing: Json, subresource: str = "") -> Json:
        """Fails with 409 if the object has changed since it was read."""
        path = kind.path(*place_of(thing)) + subresource
        return self._keep(kind, await self.client.request("PUT", path, thing))

    async def set_status(self, kind: Kind, thing: Json, status: Json) -> Json:
        if status == thing.get("status"):
            return thing
        return await self.replace(kind, {**thing, "status": status}, "" if kind == objects.VMI else "/status")

    async def set_finalizer(self, kind: Kind, thing: Json, name: str, *, present: bool) -> Json:
        finalizers = at(thing, "metadata.finalizers", [])
        if (name in finalizers) == present:
            return thing
        wanted = [*finalizers, name] if present else [each for each in finalizers if each != name]
        return await self.replace(kind, {**thing, "metadata": {**thing["metadata"], "finalizers": wanted}})

    async def delete(self, kind: Kind, thing: Json | None) -> None:
        """Leaves a later object of the same name alone."""
        if thing and not is_leaving(thing):
            options = {"preconditions": {"uid": uid_of(thing)}}
            await self.client.request("DELETE", kind.path(*place_of(thing)), options)

    async def follow(self) -> NoReturn:
        async with background.running(*map(self._follow, _WATCHED)):
            await background.forever()

    async def _follow(self, kind: Kind) -> NoReturn:
        while True:
            try:
                listed = await self.client.get(kind.path())
                known = self._objects[kind]
                self._objects[kind] = {key: v for key, v in known.items() if _version(v) > _version(listed)}
                for each in listed["items"]:
                    self._keep(kind, each)
                self._listed.add(kind)
                async for event in self.client.watch(kind.path(), listed["metadata"]["resourceVersion"]):
                    (self._forget if event["type"] == "DELETED" else self._keep)(kind, event["object"])
            except KubernetesError as error:
                background.log.info("%s", error)
            await asyncio.sleep(0.5)

    def _keep(self, kind: Kind, thing: Json) -> Json:
        known = self.find(kind, *place_of(thing))
        if uid_of(thing) not in self._deleted and (not known or _version(known) < _version(thing)):
            self._objects[kind][place_of(thing)] = thing
            self.changed.set()
        return thing

    def _forget(self, kind: Kind, thing: Json) -> None:
        self._deleted.add(uid_of(thing))
        if (known := self.find(kind, *place_of(thing))) and uid_of(known) == uid_of(thing):
            del self._objects[kind][place_of(thing)]
        self.changed.set()


def _version(thing: Json) -> int:
    return int(thing["metadata"]["resourceVersion"])
