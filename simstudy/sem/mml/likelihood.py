"""The marginal likelihood of graded items in reduced form, with its first two derivatives.

With P_j the probability of a case's response to item j at a node, s_j = d log P_j, E the mean over
the case's posterior and u = E sum_j s_j, the case adds u to the gradient of the log-likelihood, and
    u u' - E sum_{j != l} s_j s_l' - E sum_j d2 P_j / P_j
to the observed information (Louis, 1982). The last two terms need only the expected counts at each
node: of every cell, and of every pair of cells.

Lanes hold a tile of neighbouring nodes. A case skips the tiles where it has no posterior mass.
"""

from math import log, sqrt
from typing import NamedTuple

import numpy as np

from simstudy.kernels.across import lane_max, lane_sum
from simstudy.kernels.compiling import allocator, kernel, subroutine
from simstudy.kernels.lanes import WIDTH, Lanes, clear, load_lane, where, zeros
from simstudy.kernels.special import exp, normal_cdf, normal_density
from simstudy.sem.mml.items import Places
from simstudy.sem.mml.patterns import Patterns

_NEGLIGIBLE = -23.0  # a log posterior this far below its peak: 1e-10
_LEAST_PROBABILITY = 1e-120
_CASES_IN_PRODUCT = 16 * WIDTH
_MOST_CASES = 2000  # in a block
_POSTERIORS_HELD = 300_000  # tiles times cases: 38 MB


class Likelihood(NamedTuple):
    """Minus the log-likelihood. Without second derivatives, the last two have no rows."""

    value: np.ndarray  # (reps, groups)
    edge: np.ndarray  # (reps, groups) the expected number of cases at the edge of the grid
    gradient: np.ndarray  # (reps, groups, k)
    information: np.ndarray  # (reps, groups, k, k) the observed one
    products: np.ndarray  # (reps, groups, k, k) the sum of u u'

    @classmethod
    def blank(cls, shape: tuple[int, ...], with_information: bool) -> "Likelihood":
        reps, groups, k = shape
        square = (reps, groups, k * with_information, k)
        shapes = (reps, groups), (reps, groups), (reps, groups, k), square, square
        return cls(*map(np.zeros, shapes))


class _Tables(NamedTuple):
    """What is known at each node."""

    nodes: Lanes  # (tiles, dimensions + 2) z, its log weight, and whether it is at the edge
    log_p: Lanes  # (tiles, cells)
    low: Lanes  # (tiles, cells) d log P by the intercept that begins the category
    high: Lanes  # (tiles, cells) and by the one that ends it
    bend: Lanes  # (tiles, k) f' / f at each intercept
    counts: Lanes  # (tiles, cells) the expected ones


class _Block(NamedTuple):
    """The cases in hand."""

    cells: np.ndarray  # (cases, items)
    posterior: Lanes  # (tiles, cases) at first log joint densities; then the members' counts
    members: np.ndarray  # (tiles, cases) the cases that have mass in each tile
    filled: np.ndarray  # (tiles,) how many those are
    tiles: np.ndarray  # (tiles,) those in which one case has mass
    own: Lanes  # (tiles,) and its posterior there
    scores: Lanes  # (cases in a product / WIDTH, k) u, with a case in each lane
    one_case: np.ndarray  # (k,)
    sums: Lanes  # (k + 1,)
    pairs: Lanes  # (an item's cells, cells) expected counts
    cross: Lanes  # (an item's parameters, k)


@subroutine
def _link(u: Lanes, is_logit: bool) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """F(u), 1 - F(u), the density f and f' / f, each precise in its tails."""
    if is_logit:
        odds = exp(-abs(u))
        tail = odds / (1 + odds)
        density, bend = tail * (1 - tail), where(u > 0, 2 * tail - 1, 1 - 2 * tail)
    else:
        tail, density, bend = normal_cdf(-abs(u)), normal_density(u), -u
    return where(u > 0, 1 - tail, tail), where(u > 0, tail, 1 - tail), density, bend


@subroutine
def _tabulate(places: Places, reduced: np.ndarray, tile: int, tables: _Tables) -> None:
    """Write log P, its two derivatives and f' / f at a tile's nodes."""
    d = places.dimensions
    for j in range(len(places.first) - 1):
        first, cell, shift = places.first[j], places.cells[j], 0.0
        for m in range(d):
            shift += reduced[first + m] * tables.nodes[tile, m]
        at_least, less, begins = 1.0, 0.0, 0.0
        for t in range(first + d, places.first[j + 1] + 1):
            more, at_most, ends = 0.0, 1.0, 0.0
            if t < places.first[j + 1]:
                more, at_most, ends, bend = _link(shift + reduced[t], places.is_logit)
                tables.bend[tile, t] = bend
            p = where(at_most < at_least, at_most - less, at_least - more)
            inverse = where(p > _LEAST_PROBABILITY, 1 / p, 0)
            cell += 1
            tables.log_p[tile, cell] = log(max(p, _LEAST_PROBABILITY))
            tables.low[tile, cell], tables.high[tile, cell] = begins * inverse, -ends * inverse
            at_least, less, begins = more, at_most, ends


@subroutine
def _joint(places: Places, codes: np.ndarray, tables: _Tables, block: _Block) -> None:
    """Each case's log density with each node."""
    cases, items = codes.shape
    for i in range(cases):
        for j in range(items):
            block.cells[i, j] = places.cells[j] + 1 + codes[i, j]
    for tile in range(len(tables.nodes)):
        log_p, prior = tables.log_p[tile], tables.nodes[tile, places.dimensions]
        block.filled[tile] = 0
        for i in range(cases):
            total = prior
            for cell in block.cells[i]:
                total += log_p[cell]
            block.posterior[tile, i] = total


@subroutine
def _posterior(i: int, count: float, tables: _Tables, block: _Block) -> tuple[float, int]:
    """Count case i at the nodes. Returns its log-likelihood and the number of its tiles."""
    highest = block.posterior[0, i]
    for tile in range(len(block.tiles)):
        highest = max(highest, block.posterior[tile, i])
    peak, used, total = lane_max(highest), 0, 0.0
    for tile in range(len(block.tiles)):
        below = block.posterior[tile, i] - peak
        if lane_max(below) > _NEGLIGIBLE:
            block.tiles[used], block.own[used] = tile, exp(below)
            total += lane_sum(block.own[used])
            used += 1
    for n in range(used):
        tile = block.tiles[n]
        block.own[n] *= 1 / total
        expected, place, counts = block.own[n] * count, block.filled[tile], tables.counts[tile]
        block.posterior[tile, place], block.members[tile, place] = expected, i  # place <= i
        block.filled[tile] += 1
        for cell in block.cells[i]:
            counts[cell] += expected
    return peak + log(total), used


@subroutine
def _case_scores(places: Places, i: int, used: int, tables: _Tables, block: _Block) -> None:
    """Leave case i's u in `block.sums`, still spread over the lanes."""
    sums = block.sums
    clear(sums)
    for n in range(used):
        tile, w = block.tiles[n], block.own[n]
        lows, highs, z = tables.low[tile], tables.high[tile], tables.nodes[tile]
        for j in range(block.cells.shape[1]):
            cell = block.cells[i, j]
            low, high = w * lows[cell], w * highs[cell]
            # An end category adds 0 to a neighbour in place of the intercept that it lacks.
            sums[places.lower[cell]] += low
            sums[places.lower[cell] + 1] += high
            for m in range(places.dimensions):
                sums[places.first[j] + m] += (low + high) * z[m]


@subroutine
def _add_products(scores: Lanes, products: np.ndarray) -> None:
    """Add the cases' u u' to the lower triangle, and clear `scores` for the next ones."""
    for a in range(len(products)):
        for b in range(a + 1):
            total = scores[0, a] * scores[0, b]
            for n in range(1, len(scores)):
                total += scores[n, a] * scores[n, b]
            products[a, b] += lane_sum(total)
    clear(scores)


@subroutine
def _weighted_scores(
    places: Places, items: int, counts: Lanes, tables: _Tables, tile: int, out: Lanes
) -> None:
    """The sum of count * s over the cells of each of the first `items`, at a tile's nodes."""
    d, low, high = places.dimensions, tables.low[tile], tables.high[tile]
    for j in range(items):
        first, cell, total = places.first[j], places.cells[j] + 1, 0.0
        for t in range(first + d, places.first[j + 1]):
            out[t] = counts[cell] * high[cell] + counts[cell + 1] * low[cell + 1]
            total += out[t]
            cell += 1
        for m in range(d):
            out[first + m] = total * tables.nodes[tile, m]


@subroutine
def _count_pairs(places: Places, j: int, tile: int, block: _Block) -> None:
    """The expected counts of item j's cells with those of the items before it."""
    missing = places.cells[j]
    for x in range(places.cells[j + 1] - missing):
        clear(block.pairs[x, :missing])
    for n in range(block.filled[tile]):
        cells, expected = block.cells[block.members[tile, n]], block.posterior[tile, n]
        if cells[j] > missing:
            row = block.pairs[cells[j] - missing]
            for before in range(j):
                row[cells[before]] += expected


@subroutine
def _subtract_cross(
    places: Places, j: int, tables: _Tables, block: _Block, information: np.ndarray
) -> None:
    """Subtract E s_j s_l' for the items l before j."""
    d, first, cross, others = places.dimensions, places.first[j], block.cross, block.sums
    size = places.first[j + 1] - first
    for a in range(size + 1):
        clear(cross[a, :first])
    for tile in range(len(block.tiles)):
        if not block.filled[tile]:
            continue
        _count_pairs(places, j, tile, block)
        for x in range(size - d + 1):
            _weighted_scores(places, j, block.pairs[x + 1], tables, tile, others)
            cell = places.cells[j] + 1 + x
            low, high = tables.low[tile, cell], tables.high[tile, cell]
            for b in range(first):
                cross[d + x - 1, b] += low * others[b]
                cross[d + x, b] += high * others[b]
            for m in range(d):
                slope = (low + high) * tables.nodes[tile, m]
                for b in range(first):
                    cross[m, b] += slope * others[b]
    for a in range(size):
        for b in range(first):
            information[first + a, b] -= lane_sum(cross[a, b])


@subroutine
def _subtract_own(
    places: Places, tables: _Tables, tile: int, scores: Lanes, information: np.ndarray
) -> None:
    """Subtract d2 P / P at a tile's nodes. By an intercept, it is its `scores` times f' / f."""
    d, z = places.dimensions, tables.nodes[tile]
    for j in range(len(places.first) - 1):
        first = places.first[j]
        for t in range(first + d, places.first[j + 1]):
            second = scores[t] * tables.bend[tile, t]
            information[t, t] -= lane_sum(second)
            for m in range(d):
                information[t, first + m] -= lane_sum(second * z[m])
                for n in range(m + 1):
                    information[first + m, first + n] -= lane_sum(second * z[m] * z[n])


@subroutine
def _add_cases(
    places: Places,
    codes: np.ndarray,
    counts: np.ndarray,
    tables: _Tables,
    block: _Block,
    information: np.ndarray,
    products: np.ndarray,
) -> float:
    """Count one block of cases, and add their terms to the matrices. Returns their loglik."""
    _joint(places, codes, tables, block)
    loglik = 0.0
    for i in range(len(codes)):
        own, used = _posterior(i, counts[i], tables, block)
        loglik += counts[i] * own
        if len(products):
            _case_scores(places, i, used, tables, block)
            root, place = sqrt(counts[i]), i % _CASES_IN_PRODUCT
            for a in range(len(products)):
                block.one_case[a] = root * lane_sum(block.sums[a])
            load_lane(block.scores[place // WIDTH], place % WIDTH, block.one_case)
            if place + 1 == _CASES_IN_PRODUCT or i + 1 == len(codes):
                _add_products(block.scores[: place // WIDTH + 1], products)
    if len(information):
        for j in range(1, codes.shape[1]):
            _subtract_cross(places, j, tables, block, information)
    return loglik


@subroutine
def _add_counts(
    places: Places, tables: _Tables, scores: Lanes, gradient: np.ndarray, information: np.ndarray
) -> float:
    """Add the terms that read the cells' expected counts. Returns the count at the edge."""
    edge = 0.0
    for tile in range(len(tables.nodes)):
        counts = tables.counts[tile]
        _weighted_scores(places, len(places.first) - 1, counts, tables, tile, scores)
        for a in range(len(gradient)):
            gradient[a] -= lane_sum(scores[a])
        if len(information):
            _subtract_own(places, tables, tile, scores, information)
        for cell in range(places.cells[1]):
            edge += lane_sum(counts[cell] * tables.nodes[tile, places.dimensions + 1])
    return edge


@allocator
def _workspace(places: Places, grid: np.ndarray, cases: int) -> tuple[_Tables, _Block]:
    tiles, cells, k = grid.shape[1], len(places.lower), places.first[-1]
    items, most = len(places.first) - 1, 0
    for j in range(items):
        most = max(most, places.cells[j + 1] - places.cells[j])
    nodes = zeros((tiles, grid.shape[2]))
    for tile in range(tiles):
        for lane in range(WIDTH):
            load_lane(nodes[tile], lane, grid[lane, tile])
    tables = _Tables(
        nodes=nodes,
        log_p=zeros((tiles, cells)),
        low=zeros((tiles, cells)),
        high=zeros((tiles, cells)),
        bend=zeros((tiles, k)),
        counts=zeros((tiles, cells)),
    )
    block = _Block(
        cells=np.empty((cases, items), np.uint32),
        posterior=zeros((tiles, cases)),
        members=np.empty((tiles, cases), np.uint32),
        filled=np.empty(tiles, np.uint32),
        tiles=np.empty(tiles, np.uint32),
        own=zeros((tiles,)),
        scores=zeros((_CASES_IN_PRODUCT // WIDTH, k)),
        one_case=np.zeros(k),
        sums=zeros((k + 1,)),
        pairs=zeros((most, cells)),
        cross=zeros((most + places.dimensions, k)),
    )
    return tables, block


@kernel
def add_likelihood(
    places: Places,
    patterns: Patterns,
    grid: np.ndarray,
    reduced: np.ndarray,
    rows: np.ndarray,
    out: Likelihood,
) -> None:
    """Fill the `rows` of `out`, which is blank there, from those of `reduced` and the patterns."""
    cases = min(_MOST_CASES, _POSTERIORS_HELD // grid.shape[1]) | 1  # odd strides suit the cache
    tables, block = _workspace(places, grid, cases)
    for r in rows:
        for g in range(reduced.shape[1]):
            information, products = out.information[r, g], out.products[r, g]
            clear(tables.counts)
            for tile in range(len(tables.nodes)):
                _tabulate(places, reduced[r, g], tile, tables)
            end = patterns.bounds[r, g, 1]
            for first in range(patterns.bounds[r, g, 0], end, cases):
                last = min(first + cases, end)
                codes, counts = patterns.codes[first:last], patterns.counts[first:last]
                out.value[r, g] -= _add_cases(
                    places, codes, counts, tables, block, information, products
                )
            out.edge[r, g] = _add_counts(
                places, tables, block.sums, out.gradient[r, g], information
            )
            for a in range(len(products)):
                for b in range(a + 1):
                    information[a, b] = information[b, a] = information[a, b] + products[a, b]
                    products[b, a] = products[a, b]
