"""A report or figure that is older than its folder's record is renewed, and nothing is lost."""

import warnings

import pytest

from simstudy import InputError
from simstudy.store import outputs


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "figures").mkdir()
    for name in ("summary.parquet", "report.html", "figures/bias.svg"):
        (tmp_path / name).write_text(f"my {name}")
    return tmp_path


def test_each_is_kept_once_as_a_copy_even_after_the_record_has_begun(folder):
    for name in ("report.html", "figures/bias.svg"):
        path = folder / name
        with pytest.warns(UserWarning, match="is kept as") as caught:
            outputs.save(path, b"new")
        with warnings.catch_warnings(action="error"):
            assert outputs.save(path, b"newer").read_bytes() == b"newer"
        (copy,) = path.parent.glob(f"{path.stem}-old-*{path.suffix}")
        assert copy.read_text() == f"my {name}"
        assert copy.name in str(caught[0].message)


def test_one_that_is_edited_after_the_record_has_begun_is_refused(folder):
    outputs.save(folder / "table.csv", b"new")
    (folder / "report.html").write_text("edited again")
    with pytest.raises(InputError, match="would be overwritten"):
        outputs.save(folder / "report.html", b"new")
