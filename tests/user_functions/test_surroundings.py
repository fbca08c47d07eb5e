"""Functions that use more than their arguments: the environment, scratch files, other modules."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import Design, InputError
from simstudy.execution.simulate import simulate
from simstudy.user_functions import scratch

GENERATOR = "def gen(n, rng): return rng.normal(size=n)\n"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(design="d.toml", out="out", workers=1, **choices):
    return simstudy.run(design, out, workers=workers, progress=False, **choices)


def live(population, method=np.mean, **options):
    methods = {"m": {"use": lambda x: method(x), **options}}
    parts = {"population": population, "methods": methods}
    return Design(seed=1, replications=20, factors={"n": [10, 20]}, **parts)


def write(code, file="mine.py", **others):
    Path(file).write_text(GENERATOR + code)
    for name, text in others.items():
        Path(f"{name}.py").write_text(text)
    parts = f'population = "{file}:gen"\nmethods.m = "{file}:est"'
    Path("d.toml").write_text(f"seed = 1\nreplications = 40\nfactors.n = 10\n{parts}")


def estimates(folder):
    found = pd.read_parquet(f"{folder}/estimates").sort_values("replication")
    return found["estimate:estimate"].to_numpy()


def means(count=40):
    design = Design(
        seed=1,
        replications=count,
        factors={"n": 10},
        population=lambda n, rng: rng.normal(size=n),
        methods={"m": lambda x: x.mean()},
    )
    return simulate(design, design.conditions()[0], range(count))["m"].estimate[:, 0]


def shift():
    return float(os.environ.get("SHIFT", 0))


@pytest.mark.parametrize("split", [("shard", "1/2", "2/2"), ("only", {"n": 10}, {"n": 20})])
def test_merge_refuses_other_data_and_allows_rounding(monkeypatch, split):
    def generate(n, rng):
        return pd.DataFrame({"big": rng.normal(0, 1e9, n), "x": rng.normal(shift(), 1, n)})

    design, (option, first, second) = live(generate, lambda data: data.big.mean()), split
    run(design, "a", **{option: first})
    for folder, value in ("rounded", "2e-5"), ("other", "0.01"):
        monkeypatch.setenv("SHIFT", value)
        run(design, folder, **{option: second})
    assert simstudy.merge(["a", "rounded"], "both").frame.n_used.tolist() == [20, 20]
    with pytest.raises(InputError, match="population: its result in replication 1 at n=10 has ch"):
        simstudy.merge(["a", "other"], "mixed")
    assert not Path("mixed").exists()


def test_merge_refuses_a_method_that_gave_other_results(monkeypatch):
    design = live(lambda n, rng: rng.normal(size=n), lambda x: x.mean() + shift())
    run(design, "a", shard="1/2")
    monkeypatch.setenv("SHIFT", "0.01")
    run(design, "b", shard="2/2")
    with pytest.raises(InputError, match=r"methods\.m: its result in replication 1"):
        simstudy.merge(["a", "b"], "mixed")


def test_other_data_are_refused_though_no_method_is_repeatable(monkeypatch):
    design = live(lambda n, rng: {"x": rng.normal(shift(), 1, n)}, len, repeatable=False)
    run(design)
    monkeypatch.setenv("SHIFT", "0.01")
    with pytest.raises(InputError, match="population: its result in replication"):
        run(design, replications=30)
    monkeypatch.setenv("SHIFT", "1e-13")
    assert run(design, replications=30).frame.n_used.tolist() == [30, 30]


def test_a_refusal_shows_the_error_that_is_now_raised(monkeypatch):
    monkeypatch.setenv("LICENCE", "1")
    run(design := live(lambda n, rng: rng.normal(size=n), lambda x: int(os.environ["LICENCE"])))
    monkeypatch.delenv("LICENCE")
    with pytest.raises(InputError, match=r"(?s)was ok, is now error:.*KeyError: 'LICENCE'"):
        run(design, replications=30)


SLOW = "import os, time\nfrom pathlib import Path\ndef est(x):\n"
PASSED = "    {0}.write_text(str(x.mean())); time.sleep(0.1); return float({0}.read_text())"
PRINTED = (
    "    os.system(f'echo {x.mean()} > in.txt'); time.sleep(0.1)\n"
    "    return float(Path('in.txt').read_text())"
)


@pytest.mark.parametrize("body", [PASSED.format("Path('in.txt')"), PRINTED])
def test_workers_that_share_a_scratch_file_store_nothing_wrong(body):
    write(SLOW + body)
    with pytest.raises(InputError, match=r"methods\.m: two workers use the file .*in\.txt"):
        run(workers=2, replications=1000)
    stored = pd.read_parquet("out/estimates")
    np.testing.assert_allclose(stored["estimate:estimate"], means(1000)[stored.replication - 1])


def test_a_log_and_files_with_unique_names_work_in_parallel():
    log = "    with open('log', 'a') as log: print(os.getpid(), file=log)\n"
    log += "    Path('progress').write_text(str(x[0]))\n"
    own = "    Path(f'{os.getpid()}.txt').write_text('')\n"
    own += "    import tempfile; tempfile.NamedTemporaryFile('w', dir='.').close()\n"
    write(SLOW + log + own + PASSED.format("Path(f'{x[0]}.txt')"))
    run(workers=2)
    np.testing.assert_allclose(estimates("out"), means())
    assert len({*Path("log").read_text().split()}) == 2


def test_a_killed_workers_claim_is_taken_over(tmp_path):
    path = str(tmp_path / "in.txt")
    code = "import os, sys\nfrom simstudy.user_functions import scratch\n"
    code += "with scratch.claiming(): scratch.claim('m', sys.argv[1]); os._exit(0)"
    subprocess.run([sys.executable, "-c", code, path], check=True)
    assert scratch._claim_on(path).exists()
    with scratch.claiming():
        scratch.claim("m", path)
    assert not scratch._claim_on(path).exists()


def test_a_function_with_numbas_cache_runs_again():
    write(
        "import numba\n@numba.njit(cache=True)\ndef m(x): return x.sum()\n"
        + "def est(x): return m(x)"
    )
    run(replications=5)
    run(replications=10)
    np.testing.assert_allclose(estimates("out"), 10 * means(10))


HELPER = "class Scale:\n    one = 1\ndef mean(x): return x.mean()"
LOAD = "pickle.loads(b'chelper\\nScale\\n)\\x81.')"  # a helper.Scale()


@pytest.mark.parametrize(
    "code",
    [
        f"import helper, pickle\nS = {LOAD}\n"
        "def est(x): return x.mean() * isinstance(S, helper.Scale)",
        f"import pickle\ndef est(x): return x.mean() * {LOAD}.one",
        "from importlib import import_module\ndef est(x): return import_module('helper').mean(x)",
        "import multiprocessing\ndef one(x): return x.mean()\ndef est(x):\n"
        "    with multiprocessing.Pool(1) as pool: return pool.apply_async(one, [x]).get(60)",
    ],
)
def test_a_module_beside_the_design_is_found_by_its_name(code):
    write(code, helper=HELPER)
    run(replications=2)
    np.testing.assert_allclose(estimates("out"), means(2))


def test_an_edit_to_a_module_that_no_statement_imports_is_refused():
    write("import importlib\ndef est(x): return importlib.import_module('h').mean(x)", h=HELPER)
    run(replications=2)
    Path("h.py").write_text(HELPER.replace("one = 1", "one = 20"))
    with pytest.raises(InputError, match=r"h\.py has changed"):
        run(replications=4)


def test_files_may_be_named_like_libraries_and_leave_no_trace():
    code = "import json, statistics\ndef est(x): return json.loads('1') * statistics.mine(x)"
    write(code, "json.py", statistics="import helper\nmine = helper.mean", helper=HELPER)
    design, path = simstudy.load_design("d.toml"), list(sys.path)
    copy = pickle.loads(pickle.dumps(design))
    found = simulate(copy, design.conditions()[0], range(3))["m"]
    np.testing.assert_allclose(found.estimate[:, 0], means(3))
    assert "helper" not in sys.modules and sys.path == path
    assert not hasattr(__import__("statistics"), "mine")
