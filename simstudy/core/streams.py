"""Random streams that depend on the seed, the condition and the replication alone."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

BLOCK = 500
"""Replications per block. Changing it would change every study's results."""


@dataclass(frozen=True)
class Streams:
    """One condition's random numbers. `key` is a digest of its factor levels."""

    seed: int
    key: str = ""

    def rng(self, purpose: str, index: int) -> np.random.Generator:
        """The generator for one `purpose` in the block or replication numbered `index`."""
        # Seed sequences ignore trailing zeros, so every key has the same number of words.
        words = [*_words(self.seed, self.key, purpose), index >> 32, index & 0xFFFFFFFF]
        return np.random.Generator(np.random.SFC64(np.array(words, np.uint32)))


@lru_cache(maxsize=256)
def _words(seed: int, key: str, purpose: str) -> list[int]:
    digest = hashlib.blake2b(f"{seed}/{key}/{purpose}".encode(), digest_size=16).digest()
    return np.frombuffer(digest, "<u4").tolist()


def blocks(replications: range) -> list[tuple[int, slice]]:
    """Each block that holds some of `replications`, with the part of it that does."""
    first, stop = replications.start, replications.stop
    return [
        (block, slice(max(first - block * BLOCK, 0), min(stop - block * BLOCK, BLOCK)))
        for block in range(first // BLOCK, -(-stop // BLOCK))
    ]
