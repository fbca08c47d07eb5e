"""Keep freed memory in the process while batches of large arrays come and go."""

import numpy as np


def reuse_memory() -> None:
    """Have glibc keep freed arrays for the next batch, which spares a page fault per 4 kB.

    It raises its thresholds to the largest block that it has seen freed, up to 32 MB.
    """
    np.empty(32_000_000, np.uint8)
