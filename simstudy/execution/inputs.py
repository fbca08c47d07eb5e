"""What decides results besides the design and its code: the user's files, and NumPy's draws.

Each file of estimates records the inputs behind it. Files are named from the design's folder.
"""

import os
from collections.abc import Iterator

from simstudy import registry
from simstudy.core.errors import InputError
from simstudy.design import building
from simstudy.design.design import Design
from simstudy.store import provenance
from simstudy.store.parquet import DRAWS, Inputs
from simstudy.user_functions import scratch, watching


def declared(design: Design) -> Inputs:
    """The inputs that are known without running anything."""
    found = _draws(design)
    for place, part in design.parts.items():
        for name in getattr(part, "depends", ()):
            path = design.folder / name
            if (digest := watching.digest(path)) is None:
                raise InputError(f"{place}: depends: {path} is not a readable file")
            found.setdefault(place, {})[watching.name_from(design.folder, path)] = digest
    return found


def seen(design: Design) -> Inputs:
    """What this process has used so far in this run. Raises if another worker overwrote it."""
    scratch.release()
    return {
        place: draws
        | {
            watching.name_from(design.folder, path): d
            for path, d in watching.read_by(place).items()
        }
        for place, draws in _draws(design).items()
    }


def joined(*several: Inputs) -> Inputs:
    """All of their inputs. Where they disagree, the first counts."""
    found: Inputs = {}
    for inputs in reversed(several):
        for place, digests in inputs.items():
            found[place] = found.get(place, {}) | digests
    return found


def changed(design: Design, before: Inputs, now: Inputs) -> Iterator[tuple[str, str]]:
    """The place and name of each input that differs in `now`, or on this disk.

    A file that is not here may be on another machine, and is left to recomputation.
    """
    for place in before.keys() & design.parts.keys():
        for name, digest in before[place].items():
            path = os.path.abspath(design.folder / name)  # noqa: PTH100 - links are kept
            found = {now.get(place, {}).get(name), watching.digest(path)}
            if found - {None, digest} and path not in watching.run.written:
                yield place, name


def _draws(design: Design) -> Inputs:
    """A digest of NumPy's other distributions, for users' code, random sizes and parameters."""
    return {
        place: {DRAWS: provenance.further_random_numbers()}
        for place, part in design.parts.items()
        if registry.is_own(part) or {"random", "random_sizes"} & building.document(part).keys()
    }
