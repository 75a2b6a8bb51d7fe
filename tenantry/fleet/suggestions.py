"""The "did you mean" of an error about an unknown name."""

import difflib
from collections.abc import Iterable


def suggestion(word: str, known: Iterable[str]) -> str:
    """Offers the known name that is closest to the word, or else lists the known names."""
    choices = sorted(known)
    by_spelling = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word.lower(), by_spelling, n=1):
        return f"did you mean {by_spelling[close[0]]!r}?"
    return f"choose from {', '.join(choices[:20])}" if choices else "there are none yet"
