"""The Pulumi program of `holding`. It waits until the runner lets go of a file, or dies, and then fails."""

import os
from pathlib import Path

import filelock

if __name__ == "__main__":
    try:
        Path("waiting").touch()
        filelock.FileLock("wait").acquire()
    finally:
        # Any other way out would have Pulumi's SDK register an empty stack first.
        os._exit(1)
