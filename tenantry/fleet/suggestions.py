"""The "did you mean" of an error about an unknown name."""

import difflib
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate

# Room for all the keys of any mapping in the files, though not for the names of a thousand tenants.
_MAX_LIST_LENGTH = 520


def suggestion(word: str, known: Iterable[str]) -> str:
    """Offers the known name that is closest to the word, or else lists the known names."""
    choices = sorted(known)
    by_spelling = {choice.lower(): choice for choice in choices}
    # A word that is three times as long as a name is not close to it, and would take long to compare.
    is_comparable = len(word) <= 3 * max(map(len, by_spelling), default=0)
    if is_comparable and (close := difflib.get_close_matches(word.lower(), by_spelling, n=1)):
        return f"did you mean {by_spelling[close[0]]!r}?"
    shown = max(1, bisect_right(list(accumulate(len(each) + 2 for each in choices)), _MAX_LIST_LENGTH))
    more = f" and {len(choices) - shown:,} more" if len(choices) > shown else ""
    return f"choose from {', '.join(choices[:shown])}{more}" if choices else "there are none yet"
