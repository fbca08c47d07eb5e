"""A script that runs a command, and ends it when its own standard input is written to or closes.

That pipe closes however a worker ends, so an R that is deep in a computation never outlives it.
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress

_GRACE_SECONDS = 0.3  # in which an idle R ends by itself, and closes its files


def main(command: list[str]) -> int:
    """The command's exit status, or 128 and the signal that ended it."""
    # An R that is killed cannot remove its temporary folder.
    with tempfile.TemporaryDirectory(prefix="simstudy-", ignore_cleanup_errors=True) as folder:
        environment = os.environ | {"TMPDIR": folder}
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment)
        threading.Thread(target=_end_with_input, daemon=True).start()
        status = child.wait()
    return status if status >= 0 else 128 - status


def _end_with_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    time.sleep(_GRACE_SECONDS)
    import psutil

    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
