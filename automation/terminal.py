"""Results go to stdout, and everything else to stderr. Text is never read as markup."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import click
from rich.console import Console

from tenantry.fleet.errors import InputError

messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    messages.print(printable(message))


def show(text: str) -> None:
    click.echo(printable(text))


def show_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2))


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        show("   ".join(map(str.ljust, row, widths)).rstrip())


def confirm(name: str, warning: str, done: str) -> None:
    click.echo(f"{warning}. Type its name to go on: ", nl=False, err=True)
    if not (answer := sys.stdin.readline()):
        raise InputError(f"\nThere was no answer, so nothing was {done}. In a script, use --yes.")
    if answer.strip() != name:
        raise InputError(f"That was not {name!r}, so nothing was {done}.")


@contextmanager
def for_eval() -> Iterator[None]:
    """`eval "$(command)"` ignores the command's status, so a failure has to be in what it prints."""
    try:
        yield
    except Exception:
        if not sys.stdout.isatty():
            click.echo("false")
        raise


def printable(text: str) -> str:
    """Tenants write some of what is shown, and must not steer the operator's terminal."""
    return "".join(each if each.isprintable() or each in "\n\t" else repr(each)[1:-1] for each in text)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
