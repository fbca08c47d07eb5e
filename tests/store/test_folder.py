import json
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import simstudy
from simstudy import Estimates, InputError
from simstudy.core.estimates import Test as ModelTest
from simstudy.design.study import prepare
from simstudy.execution.simulate import simulate
from simstudy.execution.task import _without
from simstudy.store import files, parquet, provenance
from simstudy.store.folder import Folder, save
from simstudy.store.plan import Plan
from support import DATA
from toys import Mean, contents, expected, pieces, snapshot, study_file, toy

ranges = st.lists(st.tuples(st.integers(0, 39), st.integers(1, 20)), max_size=6).map(
    lambda pairs: [range(start, start + length) for start, length in pairs]
)


def run(design, out, **choices):
    return simstudy.run(design, out, workers=1, progress=False, **choices)


@given(ranges)
def test_spans_agree_with_sets(parts):
    left = [number for span in _without(range(5, 30), parts) for number in span]
    assert left == sorted({*range(5, 30)}.difference(*parts))


@given(parts=ranges)
def test_overlapping_files_give_each_replication_once(tmp_path_factory, parts):
    path, design = tmp_path_factory.mktemp("overlap"), toy(factors={"n": 5, "size": 0.5})
    folder = Folder(path, Plan.of(prepare(design)))
    folder.record()
    [planned] = folder.conditions
    everything = simulate(design, planned.condition, range(60))["mean"]
    for part in parts:
        found = everything.take(slice(part.start, part.stop))
        result = parquet.SegmentEstimates(
            "mean", planned.levels, planned.fingerprints["mean"], part, found
        )
        save(path, parquet.encode([result]))
    numbers = sorted({*range(40)} & set().union(*parts))
    [(_, stored)] = Folder(path).read()
    counts = simstudy.status(path).frame.iloc[0]
    assert (counts.n_attempted, counts.n_failed) == (
        len(numbers),
        (~everything.succeeded[numbers]).sum(),
    )
    if numbers:
        assert stored["mean"].replications.tolist() == numbers
        assert (stored["mean"].estimates.estimate == everything.estimate[numbers]).all()


def test_odd_names_and_messages_come_back_as_they_were():
    numbers = np.array([[1.5, np.nan], [np.inf, -0.0]])
    estimates = Estimates(
        ("y~x.1", "a:b é"),
        numbers,
        2 * numbers,
        np.array([0, 4], "i1"),
        tests={"j.sum": ModelTest(np.array([2.5, 1]), np.array([3, 3]), np.array([0.1, 1e-300]))},
        errors=np.array([None, "Traceback:\n  ü"], object),
    )
    levels = {"errors": "heavy", "on": True, "a.b": 1}
    [(name, content)] = parquet.encode(
        [parquet.SegmentEstimates("../m", levels, "f", range(2), estimates)]
    ).items()
    assert name.startswith("estimates/method=..%2Fm/")
    np.testing.assert_equal(parquet.decode(content), estimates.columns())


def test_other_programs_can_read_the_estimates(tmp_path):
    summary = run(toy(methods={"a": Mean(), "b": Mean(shrink=0.5)}), tmp_path).frame
    rows = pd.read_parquet(tmp_path / "estimates")
    assert sorted(rows.replication.unique()) == list(range(1, 41))
    means = (
        rows[rows.status == 0].groupby(["n", "size", "method"], observed=True)["estimate:mu"].mean()
    )
    assert means.tolist() == pytest.approx(summary[summary.estimand == "mu"]["mean"].tolist())


def test_a_folder_of_format_1_still_opens(tmp_path):
    folder = shutil.copytree(DATA / "folder-format-1", tmp_path / "old")
    rows = pd.read_parquet(folder / "estimates")
    assert simstudy.status(folder, verify=True).complete
    with pytest.warns(UserWarning, match="true values from simstudy 0.1.0"):
        frame = simstudy.summarize(folder).frame.query("estimand == 'slope'")
    means = (
        rows[rows.status <= 1].groupby(["n", "b", "method"], observed=True)["estimate:slope"].mean()
    )
    assert frame["mean"].tolist() == pytest.approx(means.tolist())
    assert frame.true.tolist() == [0, 0, 0.3, 0.3] * 2


def test_a_later_format_is_refused(tmp_path):
    content = json.dumps({"format": 3}).encode()
    files.write(tmp_path / "requests/000001" / files.name_for(content, ".jsonl"), content)
    with pytest.raises(InputError, match=r"format 3.*upgrade"):
        Folder(tmp_path)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"seed": 2}, "seed: was 1, is now 2"),
        ({"common_random_numbers": True}, "common_random_numbers"),
        ({"factors": {"n": [5], "mu": [0]}, "derived": {}}, "factors: was"),
        ({"derived": {"mu": "3 * size"}}, r"derived.mu, at n=5, size=0.5: was 1, is now 1.5"),
        ({"derived": {"mu": "3 * size"}, "factors": {"n": 5, "size": 2}}, "derived.mu"),
        ({"methods": {"mean": Mean(shrink=0.9)}}, r"(?s)mean.shrink: was 1.0.*--replace mean"),
    ],
)
def test_a_change_that_would_alter_results_is_refused(tmp_path, changes, named):
    run(toy(), tmp_path)
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=named):
        run(toy(**changes), tmp_path)
    assert snapshot(tmp_path) == before


def test_a_changed_model_is_named_by_its_statement(tmp_path):
    design = study_file(tmp_path, replications=2)
    expected(design, tmp_path / "out")
    design.write_text(design.read_text().replace("x2 ~~ 0.6*x2", "x2 ~~ 0.7*x2"))
    with pytest.raises(InputError, match=r"model: was 'x2~~0.6\*x2', is now 'x2~~0.7\*x2'"):
        expected(design, tmp_path / "out")


def test_other_random_numbers_are_not_mixed_in(tmp_path, monkeypatch):
    run(toy(), tmp_path)
    monkeypatch.setattr(provenance, "random_numbers", lambda: "another")
    with pytest.raises(InputError, match="NumPy draws other random numbers"):
        run(toy(replications=50), tmp_path)


def test_new_true_values_apply_to_every_stored_condition(tmp_path):
    run(toy(), tmp_path)
    stored = pieces(tmp_path)
    frame = run(toy(true={"mu": "size + n"}), tmp_path, only={"n": 5}).frame
    assert frame.true.dropna().tolist() == [5, 5.5, 20, 20.5]
    assert run(toy(), tmp_path).frame.true.dropna().tolist() == [0, 1, 0, 1]
    assert pieces(tmp_path) == stored


def test_replacing_a_method_leaves_the_others(tmp_path):
    run(toy(methods={"a": Mean(), "b": Mean()}), tmp_path / "grown")
    kept = snapshot(tmp_path / "grown/estimates/method=a")
    changed = toy(methods={"a": Mean(), "b": Mean(shrink=0.5)})
    with pytest.warns(UserWarning, match="kept as"):
        run(changed, tmp_path / "grown", replace=["a", "b"])
    run(changed, tmp_path / "fresh")
    assert contents(tmp_path / "grown") == contents(tmp_path / "fresh")
    assert snapshot(tmp_path / "grown/estimates/method=a") == kept
    assert not simstudy.status(tmp_path / "grown").foreign


def test_of_different_designs_that_start_at_once_only_one_is_recorded(tmp_path):
    folders = [Folder(tmp_path, Plan.of(prepare(toy(seed=i % 2)))) for i in range(8)]
    start = Barrier(8)

    def record(folder):
        start.wait()
        folder.record()

    with ThreadPoolExecutor(8) as threads:
        errors = [call.exception() for call in [threads.submit(record, f) for f in folders]]
    winner = Folder(tmp_path).design["seed"]
    assert [isinstance(error, InputError) for error in errors] == [
        i % 2 != winner for i in range(8)
    ]
    assert len(snapshot(tmp_path)) == 1


@pytest.mark.parametrize("harm", ["truncate", "empty", "number", "footer", "request"])
def test_a_damaged_file_is_named_left_out_and_redone(tmp_path, harm):
    run(toy(), tmp_path, only={"n": 5})
    first = set(pieces(tmp_path))
    run(toy(), tmp_path)
    intact = contents(tmp_path)
    victim = (
        next(tmp_path.glob("requests/000002/*"))
        if harm == "request"
        else min({*pieces(tmp_path)} - first)
    )
    content = bytearray(victim.read_bytes())
    if harm in ("truncate", "empty"):
        del content[-9 if harm == "truncate" else 0 :]
    else:
        content[content.rindex(b"segments") + 15 if harm == "footer" else len(content) // 3] ^= 1
    victim.write_bytes(content)
    assert simstudy.status(tmp_path, verify=True).damaged == [victim]
    with pytest.warns(UserWarning, match=victim.name):
        assert simstudy.summarize(tmp_path).frame.n_attempted.sum() < 2 * 160
    with pytest.warns(UserWarning, match=victim.name):
        assert not run(toy(), tmp_path).partial
    with warnings.catch_warnings(action="error"):
        assert contents(tmp_path) == intact


def test_a_file_from_another_design_is_never_summarised(tmp_path):
    run(toy(), tmp_path / "ours", replications=10)
    run(toy(seed=2), tmp_path / "theirs")
    run(toy(), tmp_path / "clean")
    shutil.copytree(tmp_path / "theirs/estimates", tmp_path / "ours/estimates", dirs_exist_ok=True)
    with pytest.warns(UserWarning, match="another design"):
        run(toy(), tmp_path / "ours")
    assert contents(tmp_path / "ours") == contents(tmp_path / "clean")
    shutil.copytree(tmp_path / "theirs", tmp_path / "ours", dirs_exist_ok=True)
    with pytest.raises(InputError, match="seed"):
        simstudy.summarize(tmp_path / "ours")


def test_a_summary_without_its_estimates_is_kept_and_nothing_else_is_touched(tmp_path):
    run(toy(), tmp_path / "full")
    clone = tmp_path / "clone"
    (clone / "estimates").mkdir(parents=True)
    (clone / "estimates/notes.parquet").write_text("mine")
    committed = shutil.copy(
        tmp_path / "full/summary.parquet", clone / "summary.parquet"
    ).read_bytes()
    with pytest.raises(InputError, match="only a summary"):
        simstudy.status(clone)
    with pytest.warns(UserWarning, match="kept as"):
        run(toy(), clone, replications=5)
    assert [file.read_bytes() for file in clone.glob("summary-*")] == [committed]
    assert (clone / "estimates/notes.parquet").read_text() == "mine"


def test_a_trial_run_keeps_a_complete_summary_whose_estimates_were_deleted(tmp_path):
    run(toy(), tmp_path)
    complete = (tmp_path / "summary.parquet").read_bytes()
    shutil.rmtree(tmp_path / "estimates")
    with pytest.warns(UserWarning, match="kept as"):
        run(toy(), tmp_path, replications=5)
    with warnings.catch_warnings(action="error"):  # the trial's summary is merely outgrown
        run(toy(), tmp_path, replications=10)
    assert [file.read_bytes() for file in tmp_path.glob("summary-*")] == [complete]
    shutil.rmtree(tmp_path / "estimates")
    with pytest.warns(UserWarning, match="kept as"):  # nothing shows that they would be the same
        run(toy(), tmp_path, replications=20)


@pytest.mark.parametrize(
    ("changes", "kept"),
    [({}, 0), ({"description": "new"}, 0), ({"seed": 2}, 1), ({"seed": 2, "replications": 50}, 1)],
)
def test_a_fresh_clones_summary_is_moved_only_if_the_results_differ(tmp_path, changes, kept):
    summary = run(toy(), tmp_path / "full")
    replace(summary, provenance={"date": "2020"}).write(committed := tmp_path / "summary.parquet")
    before = committed.read_bytes()
    with warnings.catch_warnings(record=True, action="always") as caught:
        run(toy(**changes), tmp_path)
    assert [file.read_bytes() for file in tmp_path.glob("summary-*")] == [before] * kept
    assert len(caught) == kept
    assert (committed.read_bytes() == before) == (not changes)


def test_files_with_other_columns_are_read_together_as_missing_there(tmp_path):
    ones, ok = np.ones((2, 1)), np.zeros(2, "i1")
    parts = [Estimates((name,), ones, ones, ok) for name in "ab"]
    results = [parquet.SegmentEstimates("m", {"n": 5}, "f", range(2), part) for part in parts]
    save(tmp_path, parquet.encode(results))
    rows = pd.read_parquet(tmp_path / "estimates")
    [column] = rows.filter(like="estimate:")  # pandas takes the columns of the first file
    np.testing.assert_equal(rows[column].to_numpy(), [1, 1, np.nan, np.nan])
    # Arrow refuses to write nulls in a column that was declared to have none.
    pq.write_table(pq.read_table(tmp_path / "estimates"), tmp_path / "joined.parquet")


@given(st.lists(st.tuples(st.sets(st.sampled_from("abc")), st.booleans(), st.integers(0, 3))))
def test_joined_estimates_have_each_parts_columns_and_are_missing_elsewhere(forms):
    rng, parts = np.random.default_rng(1), []
    for names, has_more, reps in [({"b"}, False, 2), *forms]:
        estimate, se, df = rng.random((3, reps, len(names)))
        tests = {name: ModelTest(*rng.random((2 + has_more, reps))) for name in names}
        more = {"df": df, "outcomes": {"o": rng.random(reps)}, "level": 0.9} if has_more else {}
        parts.append(Estimates((*names,), estimate, se, np.zeros(reps, "i1"), tests=tests, **more))
    joined = pd.DataFrame(Estimates.join(parts).columns())
    expected = pd.concat([pd.DataFrame(part.columns()) for part in parts], ignore_index=True)
    pd.testing.assert_frame_equal(joined[expected.columns], expected, check_exact=True)
    assert joined.drop(columns=expected.columns).isna().all(axis=None)
