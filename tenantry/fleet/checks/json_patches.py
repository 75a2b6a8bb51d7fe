"""Recognises a JSON 6902 patch, which Talos cannot apply to a config of several documents."""

import json
import re

from tenantry.fleet.findings import shortened

_PROBLEM = "this is a JSON 6902 patch, which Talos does not apply to a config of several documents"
_IN_GENERAL = (
    "write the part of the config that it changes, as in {machine: {sysctls: {NAME: VALUE}}}, "
    "and {$patch: delete} in the place of what it removes"
)
_OPERATION_IN_TEXT = re.compile(r"""\bop["']?: ?["']?(add|remove|replace|move|copy|test)\b""")


def json_patch_problem(patch: object) -> str | None:
    """Says what to write instead, if this is an operation, a list of them, or Kustomize's wrapper of one."""
    if isinstance(patch, dict) and "kind" not in patch and "patch" in patch:
        patch = patch["patch"]
        if isinstance(patch, str) and _OPERATION_IN_TEXT.search(patch):
            return f"{_PROBLEM}; {_IN_GENERAL}"
    operation = patch[0] if isinstance(patch, list) and patch else patch
    if not (isinstance(operation, dict) and "op" in operation and "kind" not in operation):
        return None
    others = ", and likewise for the other operations" if isinstance(patch, list) and len(patch) > 1 else ""
    return f"{_PROBLEM}; {_remedy(operation['op'], operation.get('path'), operation.get('value'))}{others}"


def _remedy(operation: object, path: object, value: object) -> str:
    """Returns the strategic merge patch that does the same. It leaves out the value, which may be secret."""
    if operation not in ("add", "replace", "remove") or not (isinstance(path, str) and path.startswith("/")):
        return _IN_GENERAL
    steps = [step.replace("~1", "/").replace("~0", "~") for step in shortened(path, 200).split("/")[1:]]
    if operation == "add" and steps[-1] == "-":
        return f"write {_nested(steps[:-1], '[VALUE]')}"
    if positions := [index for index, step in enumerate(steps) if step.isdigit()]:
        item = "{KEY: NAME, $patch: delete}" if operation == "remove" and steps[-1].isdigit() else "ITEM"
        return (
            f"write {_nested(steps[: positions[0]], f'[{item}]')}, where the item is named by a key of its "
            "own, such as `name` or `interface`, and not by its position"
        )
    deletion, setting = _nested(steps, "{$patch: delete}"), _nested(steps, "VALUE")
    if operation == "remove" or (operation == "replace" and value in ([], {})):
        return f"write {deletion}"
    if operation == "replace" and isinstance(value, list):
        return f"a merge adds to a list, so write two patches: {deletion} and then {setting}"
    return f"write {setting}"


def _nested(keys: list[str], value: str) -> str:
    for key in reversed(keys):
        spelling = key if re.fullmatch(r"[A-Za-z][-./\w]*", key) else json.dumps(key)
        value = f"{{{spelling}: {value}}}"
    return value
