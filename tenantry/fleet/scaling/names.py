"""The names of a pool's virtual nodes: TENANT-POOL-NUMBER."""

import re
from collections.abc import Collection, Iterable
from itertools import count, islice

_NUMBER = re.compile(r"[1-9][0-9]{0,8}")


def first_free(tenant: str, pool: str, taken: Collection[str], amount: int) -> list[str]:
    """Returns the names with the lowest numbers. They are used again, so that a site's records stay small."""
    every = (f"{tenant}-{pool}-{number}" for number in count(1))
    return list(islice((node for node in every if node not in taken), max(amount, 0)))


def of_pool(tenant: str, pool: str, nodes: Iterable[str]) -> set[str]:
    """Picks out the names that belong to this pool."""
    parts = ((node, *node.rpartition("-")) for node in nodes)
    return {
        node for node, prefix, _, last in parts if prefix == f"{tenant}-{pool}" and _NUMBER.fullmatch(last)
    }


def in_order(nodes: Iterable[str]) -> tuple[str, ...]:
    """Sorts a pool's nodes by their numbers."""
    return tuple(sorted(set(nodes), key=lambda node: (len(node), node)))
