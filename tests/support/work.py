"""Measures work by counting, which unlike time is the same on every machine."""

import sys
import tracemalloc


def lines_run(work):
    """Returns how many lines of Python the work runs."""
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return count


def peak_bytes(work):
    """Returns the most memory that Python's objects take during the work."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
