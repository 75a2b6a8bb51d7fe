"""How a member without data gets some: it joins, it is bootstrapped, or it is restored."""

import logging
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from tenantry.hosted_programs.etcd_api import EtcdApi, EtcdError, Member
from tenantry.hosted_programs.etcd_volume import Volume

_log = logging.getLogger(__name__)

NO_CLUSTER = (
    "its volume is empty, and no healthy etcd answers that it could join. A new tenant's `tenantry up` "
    "starts one. If this tenant has had one, and most of its members' volumes are lost, a restore is needed"
)


class EmptyMember:
    def __init__(self, volume: Volume, cluster: EtcdApi) -> None:
        self._volume, self._cluster = volume, cluster
        self._lock = threading.Lock()
        self._is_prepared = self._sees_cluster = False
        # Why it still waits.
        self.reason = NO_CLUSTER
        self._logged = ""

    def try_to_join(self) -> bool:
        """Takes its place in a cluster that has its quorum, and returns whether it did."""
        try:
            members = self._cluster.members()
        except EtcdError as error:
            self._sees_cluster = False
            self._waits(NO_CLUSTER, error)
            return False
        with self._lock:
            if self._is_prepared:
                return False
            self._sees_cluster = True
            try:
                self._join(members)
            except (EtcdError, OSError) as error:
                self._waits(f"its volume is empty, and it cannot join yet: {error}")
                return False
            self._is_prepared = True
            return True

    def bootstrap(self) -> None:
        """Makes it the one member of a new, empty cluster."""
        name = self._volume.name
        with self._obeying():
            self._volume.clear()
            self._volume.configure({name: self._volume.peer_url(name)}, is_new_cluster=True)
            _log.info("starting a new cluster")

    def restore(self, snapshot: Iterable[bytes]) -> None:
        with self._obeying():
            self._volume.restore(snapshot)
            _log.info("starting from a snapshot")

    @contextmanager
    def _obeying(self) -> Iterator[None]:
        with self._lock:
            if self._is_prepared or self._sees_cluster:
                raise EtcdError(f"{self._volume.name} is in a cluster already, or is joining one")
            yield
            self._is_prepared = True

    def _join(self, members: Sequence[Member]) -> None:
        """A member that has lost its log has forgotten its votes, so it must come back as another."""
        own_url = self._volume.peer_url(self._volume.name)
        others = [each for each in members if each.peer_url != own_url]
        if any(each.is_learner for each in others):
            raise EtcdError("another member is joining")
        self._volume.clear()
        for former in (each for each in members if each not in others):
            self._cluster.remove(former)
        # A second voter would cost a lone one its quorum until it runs. So it learns, and a run promotes it.
        joined = self._cluster.add(own_url, as_learner=len(others) < 2)
        names = {self._volume.peer_url(name): name for name in self._volume.hosts}
        self._volume.configure({names.get(each.peer_url, each.id): each.peer_url for each in joined})
        _log.info("joining as one of %d members", len(joined))

    def _waits(self, reason: str, cause: EtcdError | None = None) -> None:
        message = f"{reason} ({cause})" if cause else reason
        if message != self._logged:
            _log.info("waiting, since %s", message)
        self.reason, self._logged = reason, message
