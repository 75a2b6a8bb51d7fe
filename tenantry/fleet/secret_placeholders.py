"""Recognises what belongs in Git in the place of a secret: a template, a pointer, ciphertext or a hash."""

import re

# Something else fills these in: Helm, External Secrets, Flux, Kubernetes, Argo CD or Grafana.
_TEMPLATE = re.compile(
    r"\{\{[^{}\n]{1,200}\}\}|\$(?:__[a-z]{1,10})?\{[^{}\n]{1,200}\}|\$\([A-Za-z_]\w{0,100}\)|<path:[^<>\s]{1,200}>"
)
_WHOLE = re.compile(
    r"""
      \$[A-Z]+(?:_[A-Z0-9]+)* | \$[a-z][-a-z0-9]*[.:][-.\w]+          # a variable, or a key of Argo CD's
    | (?:vault:|ref\+[a-z0-9]+://|op://)\S+                          # a path in a store
    | ENC\[[A-Za-z0-9_]+,\S+\]                                       # SOPS and eyaml
    | (?:-----BEGIN\ (?:AGE\ ENCRYPTED\ FILE|PGP\ MESSAGE)-----|\$ANSIBLE_VAULT;).*
    | Ag[A-Za-z0-9+/]{340,}={0,2}                                    # Sealed Secrets
    | \$(?:2[aby]|[56y]|argon2(?:i|d|id))\$\S{20,}                   # a password's hash
    """,
    re.VERBOSE | re.DOTALL,
)
_DOCUMENT_START = re.compile(r"(?m)^---")
_DATA = re.compile(r"(?m)^(?:data|stringData):(.*)\n?((?:(?:[ \t].*)?\n|[ \t].*)*+)")


def is_placeholder(text: str) -> bool:
    return bool(_TEMPLATE.search(text) or _WHOLE.fullmatch(text.strip()))


def starts_with_a_template(text: str) -> bool:
    return bool(_TEMPLATE.match(text.lstrip()))


def holds_only_placeholders(manifest: str) -> bool:
    """Says whether the text of a Secret has values, and each is a placeholder on a line of its own."""
    blocks = _DATA.findall(manifest)
    if any(same_line.strip() for same_line, _ in blocks):
        return False
    lines = [line for _, block in blocks for line in block.splitlines() if line.strip()]
    return bool(lines) and all(is_placeholder(line.partition(":")[2].strip(" \t\r\"'")) for line in lines)


def documents_in(text: str) -> list[str]:
    return _DOCUMENT_START.split(text)
