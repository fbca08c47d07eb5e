"""Share work among jobs that never talk to each other, alike on every machine."""

import re
from collections.abc import Sequence

from simstudy.core.errors import InputError
from simstudy.design.design import Design
from simstudy.execution.task import Chunk

MAX_SHARDS = 100_000
_ROUNDS = 11  # a prime, so as not to fall in step with a factor
_MOST_SLICES = 1100


def parse_shard(shard: str | tuple[int, int]) -> tuple[int, int]:
    """The shard's number, counted from 1, and the number of shards."""
    text = "/".join(map(str, shard)) if isinstance(shard, tuple | list) else str(shard)
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS:
        raise InputError(
            f"shard: expected I/N with I from 1 to N, and N up to {MAX_SHARDS:,}, not '{text:.80}'"
        )
    return int(match[1]), int(match[2])


def cost(design: Design, chunk: Chunk) -> int:
    """One replication's cost, from the numbers that it handles. Timings would vary by machine."""
    methods = [design.method_at(name, chunk.condition) for name in chunk.fingerprints]
    fits = [1 + method.resampling.refits if method.resampling else 1 for method in methods]
    if design.built_population.is_plain_function:  # it cannot tell its size
        return sum(fits)
    generator = design.built_population.at(chunk.condition.values)
    p, rows = len(generator.variables), sum(generator.sizes)
    readers = generator.draws_rows + sum(
        count for m, count in zip(methods, fits, strict=True) if m.needs_rows or m.resampling
    )
    return max(1, sum(fits) * len(generator.groups) * p**3 + readers * rows * p)


def deal(design: Design, chunks: Sequence[Chunk], shards: int) -> list[list[Chunk]]:
    """Lay the work end to end, cut it into slices of equal cost, and deal them out in turn.

    Several slices each even out the costs that cannot be foreseen. Neighbouring conditions
    stay together, which keeps files few and reading quick.
    """
    costs = [cost(design, chunk) for chunk in chunks]
    total = sum(each * len(chunk.replications) for each, chunk in zip(costs, chunks, strict=True))
    slices = shards * max(1, min(_ROUNDS, _MOST_SLICES // shards))
    dealt: list[list[Chunk]] = [[] for _ in range(shards)]
    passed = 0
    for each, chunk in zip(costs, chunks, strict=True):
        while chunk.replications:
            current = passed * slices // total
            end = -(-(current + 1) * total // slices)
            count = min(-(-(end - passed) // each), len(chunk.replications))
            lap, place = divmod(current, shards)
            dealt[shards - 1 - place if lap % 2 else place].append(chunk.part(None, count))
            chunk, passed = chunk.part(count, None), passed + count * each
    return dealt
