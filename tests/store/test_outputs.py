"""Files under users' names: nothing of theirs is lost, and ours can be made again."""

import shutil

import pytest

from simstudy.core.errors import InputError
from simstudy.store import files, outputs


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("SIMSTUDY_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


def test_our_own_file_is_replaced_and_nothing_is_left_beside_it(tmp_path):
    for content in (b"first", b"second"):
        assert outputs.save(tmp_path / "a.csv", content).read_bytes() == content
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


def test_another_file_an_edited_one_and_a_copy_are_kept(tmp_path):
    (tmp_path / "theirs.csv").write_bytes(b"precious")
    shutil.copy(outputs.save(tmp_path / "edited.csv", b"ours"), tmp_path / "copy.csv")
    (tmp_path / "edited.csv").write_bytes(b"ours, edited")
    for path in list(tmp_path.iterdir()):
        before = path.read_bytes()
        with pytest.raises(InputError, match=f"{path.name} would be overwritten"):
            outputs.save(path, b"new")
        assert path.read_bytes() == before


def test_one_refusal_stops_all_before_any_is_written(tmp_path):
    (tmp_path / "b").write_bytes(b"precious")
    with pytest.raises(InputError):
        outputs.save_all({tmp_path / "a": b"new", tmp_path / "b": b"new"})
    assert not (tmp_path / "a").exists()


def test_a_file_with_the_same_content_is_untouched_and_an_empty_one_is_filled(tmp_path):
    (same := tmp_path / "same").write_bytes(b"text")
    before = same.stat()
    after = outputs.save(same, b"text").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    (empty := tmp_path / "empty").touch()
    assert outputs.save(empty, b"text").read_bytes() == b"text"


def test_a_results_folder_takes_its_record_to_another_machine(tmp_path, cache):
    files.write(tmp_path / "here" / files.SUMMARY, b"")
    outputs.save(tmp_path / "here/tables/a.csv", b"first")
    shutil.move(tmp_path / "here", tmp_path / "there")
    shutil.rmtree(cache)
    assert outputs.save(tmp_path / "there/tables/a.csv", b"second").read_bytes() == b"second"


def test_a_link_is_written_through(tmp_path):
    target = outputs.save(tmp_path / "paper/a.tex", b"first")
    (link := tmp_path / "link.tex").symlink_to(target)
    outputs.save(link, b"second")
    assert link.is_symlink()
    assert target.read_bytes() == b"second"


def test_a_failed_write_leaves_the_old_file_which_can_still_be_replaced(tmp_path):
    resource = pytest.importorskip("resource")
    path = outputs.save(tmp_path / "report.html", b"old")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, before[1]))
    try:
        with pytest.raises(OSError, match="no room"):
            outputs.save(path, b"x" * 100_000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
    assert outputs.save(path, b"new").read_bytes() == b"new"


def test_a_folder_without_a_record_gives_up_only_its_report_and_figures(tmp_path):
    (tmp_path / "figures").mkdir()
    for name in ("summary.parquet", "report.html", "figures/bias.png", "notes.txt"):
        (tmp_path / name).write_bytes(b"old")
    for name in ("report.html", "figures/bias.png"):
        assert outputs.save(tmp_path / name, b"new").read_bytes() == b"new"
    with pytest.raises(InputError, match="would be overwritten"):
        outputs.save(tmp_path / "notes.txt", b"new")
