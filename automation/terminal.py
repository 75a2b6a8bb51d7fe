"""Writes to the terminal. Results go to stdout, and all else to stderr. Text is never read as markup."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import click
from rich.console import Console

from tenantry.fleet.errors import InputError

messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    """Prints a message or a warning on stderr, without anything that looks like a credential."""
    # Imported late, since it brings pydantic, which --help does without.
    from tenantry.fleet.secret_scanning import redact_secrets

    messages.print(printable(redact_secrets(message)))


def show(text: str) -> None:
    """Prints a result on stdout."""
    click.echo(printable(text))


def show_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2))


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        show("   ".join(map(str.ljust, row, widths)).rstrip())


def confirm(name: str, warning: str, past_tense: str) -> None:
    """Asks the user to type a tenant's name, and raises InputError on any other answer."""
    click.echo(f"{warning}. Type its name to go on: ", nl=False, err=True)
    if not (answer := sys.stdin.readline()):
        raise InputError(f"\nThere was no answer, so nothing was {past_tense}. In a script, use --yes.")
    if answer.strip() != name:
        raise InputError(f"That was not {name!r}, so nothing was {past_tense}.")


@contextmanager
def for_eval() -> Iterator[None]:
    """Prints `false` if the command fails, since `eval "$(command)"` ignores the command's exit code."""
    try:
        yield
    except Exception:
        if not sys.stdout.isatty():
            click.echo("false")
        raise


def printable(text: str) -> str:
    """Escapes control characters. Tenants write some of what is shown, and must not steer the terminal."""
    return "".join(each if each.isprintable() or each in "\n\t" else repr(each)[1:-1] for each in text)


def counted(number: int, noun: str) -> str:
    """Returns a number with its noun, such as "1 node" or "2 nodes"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def pairs(tags: Mapping[str, str]) -> str:
    """Returns tags on one line, such as `owner=payments team="a b"`. No value can pass for another tag."""

    def word(value: str) -> str:
        return value if re.fullmatch(r"[-.:/@\w]+", value) else json.dumps(value, ensure_ascii=False)

    return " ".join(f"{key}={word(value)}" for key, value in tags.items())
