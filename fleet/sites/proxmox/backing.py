"""Whether two storage definitions reach the same data. ACLs attach to the id, so such a pair is a leak."""

from collections.abc import Mapping


def backing_of(definition: Mapping[str, str]) -> str | None:
    """A name that is equal for definitions which list the same volumes."""
    kind = definition.get("type")
    if kind == "zfspool":
        return f"ZFS dataset {definition.get('pool')}"
    if kind == "rbd":
        return f"RBD pool {definition.get('pool', 'rbd')}/{definition.get('namespace', '')}".rstrip("/")
    if path := definition.get("path"):
        return f"directory {path.rstrip('/')}"
    return None
