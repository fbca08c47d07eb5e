"""Studies whose functions are in R, run by a real R."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from scipy import stats

import simstudy
from r_support import needs_r
from simstudy import Design, InputError, Status
from simstudy.execution.simulate import simulate
from simstudy.store.folder import Folder
from simstudy.user_functions import watching
from support import assert_close
from toys import SIMSTUDY, contents, eventually

pytestmark = needs_r

NORMAL = "generate <- function(n) rnorm(n)\n"
STUDY = """
seed = 1
replications = 12
factors.n = [10]
population.use = "mine.R:generate"
methods.m.use = "mine.R:analyse"
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (folder := tmp_path / "my study").mkdir()
    monkeypatch.chdir(folder)
    yield
    watching.end()


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")


def study(script=None, **fields):
    if script is not None:
        write("mine.R", script)
    usual = {"seed": 1, "replications": 12, "factors": {"n": 10}, "population": "mine.R:generate"}
    return Design(**usual | {"methods": {"m": "mine.R:analyse"}} | fields)


def run(design, out="out", **options):
    return simstudy.run(design, out, **{"workers": 1, "progress": False} | options)


def fits(design):
    return simulate(design, design.conditions()[0], range(design.replications))


def stored(out="out"):
    [(_, by_method)] = Folder(out).read()
    return {method: estimates for method, (_, estimates) in by_method.items()}


def test_lavaan_gives_the_built_in_estimates_on_one_worker_and_on_two():
    script = """
    library(lavaan)
    analyse <- function(data, model) {
      fit <- sem(model, data, group = "group", group.label = levels(data$group), missing = "ml")
      parameterEstimates(fit)
    }"""
    population = {
        "groups": {"treated": 150, "control": 120},
        "model": "f =~ 1*x1 + 0.8*x2 + 0.9*x3; f ~~ 1*f; x{i} ~~ 0.5*x{i} for i in 1:3",
        "missing": {"variables": "x3", "rate": 0.2},
    }
    names = ("f=~x2", "f=~x3.g2", "x3~~x3", "x1~1.g2")
    analysis = {"model": "f =~ x1 + x2 + x3", "estimands": names}
    methods = {"r": "mine.R:analyse", "ml": {"missing": "fiml"}}
    parts = {"population": population, "analysis": analysis, "methods": methods}
    design = study(script, factors={}, replications=6, **parts)
    summary = run(design)
    run(design, "two", workers=2)
    assert contents("two") == contents("out")
    ours, theirs = stored()["ml"], stored()["r"]
    at = [theirs.names.index(name) for name in ours.names]
    assert ours.succeeded.all() and ours.names == names
    assert_close(theirs.estimate[:, at], ours.estimate, atol=1e-4)  # lavaan stops that early
    assert_close(theirs.se[:, at], ours.se, atol=1e-4)
    assert summary.frame.query("estimand == 'f=~x2'").true.tolist() == [0.8, 0.8]
    ask = "cat(format(getRversion()), format(packageVersion('lavaan')))"
    program = os.environ.get("SIMSTUDY_RSCRIPT", "Rscript")
    versions = subprocess.run([program, "-e", ask], capture_output=True, text=True).stdout.split()
    assert [summary.provenance[key] for key in ("R", "R package lavaan")] == versions


def test_each_replication_has_its_own_stream_whatever_came_before():
    script = """
    shift <- runif(1)
    generate <- function(n) rnorm(n)
    analyse <- function(x) {
      found <- c(data = x[1], own = rnorm(1), shift = shift)
      RNGkind("L'Ecuyer-CMRG", "Box-Muller"); set.seed(3)
      found
    }"""
    design = study(script, replications=1000)
    whole = fits(design)["m"].estimate
    watching.end()
    part = simulate(design, design.conditions()[0], range(700, 703))["m"].estimate
    assert (part == whole[700:703]).all()
    assert len(np.unique(whole[:, :2])) == 2000
    assert min(stats.kstest(column, "norm").pvalue for column in whole.T[:2]) > 0.001
    assert abs(np.corrcoef(whole.T[:2])[0, 1]) < 4 / 1000**0.5  # Monte Carlo standard errors
    assert (fits(design.replace(seed=2))["m"].estimate[:, :2] != whole[:, :2]).all()


def test_parameters_are_filled_by_name_and_as_simdesign_fills_them():
    script = """
    generate <- function(condition, fixed_objects) rep(fixed_objects$values[2], condition$n)
    simdesign <- function(condition, dat, fixed_objects) {
      stopifnot(is.null(fixed_objects), nrow(condition) == 1, condition$word == "ü")
      c(n = length(dat), value = dat[1], half = condition$half)
    }
    dots <- function(x, nboot = 7, ...) c(nboot = nboot, n = list(...)$n, count = ...length())
    typed <- function(x, n, flag, names, spare) {
      stopifnot(is.double(n), isTRUE(flag), identical(names, c("a", "b")), missing(spare))
      n
    }"""
    methods = {name: f"mine.R:{name}" for name in ("simdesign", "dots")}
    methods["typed"] = {"use": "mine.R:typed", "flag": True, "names": ["a", "b"]}
    population = {"use": "mine.R:generate", "fixed_objects": {"values": [1, 2.5]}}
    parts = {"population": population, "methods": methods, "derived": {"half": "n / 2"}}
    found = fits(study(script, factors={"n": 10, "word": "ü"}, replications=1, **parts))
    assert [fit.estimate[0].tolist() for fit in found.values()] == [[10, 2.5, 5], [7, 10, 3], [10]]


def test_data_pass_between_r_python_and_built_in_methods():
    script = """
    generate <- function(n) {
      data <- data.frame(x = rnorm(n), group = factor(c("b", "a"), c("b", "a")), k = c(1:9, NA))
      data$y <- data$x %*% matrix(2) + rnorm(n)
      data$item <- ordered(0:1)
      structure(data, formula = y ~ x, true = c(slope = data$x[1]))
    }
    analyse <- function(data) {
      stopifnot(is.matrix(data$y), is.integer(data$k))
      c(slope = coef(lm(attr(data, "formula"), data[data$group == "b", ]))[[2]], first = data$x[1])
    }
    from_python <- function(data) {
      stopifnot(is.ordered(data$item), identical(levels(data$item), c("no", "yes")))
      stopifnot(identical(data$x, c(1, NA)), identical(data$name, c("é", NA)), is.logical(data$ok))
      sum(is.na(data$item))
    }"""

    def in_python(data):
        assert np.asarray(data.item).tolist() == [0, 1] * 5
        assert [*data.group.cat.categories] == ["b", "a"] and data.k.isna().sum() == 1
        return np.polyfit(data.x[::2], data.y[::2], 1)[0]

    ols = {"use": "ols", "model": "y ~ c(b, other)*x", "estimands": "b"}
    found = fits(study(script, methods={"r": "mine.R:analyse", "py": in_python, "ols": ols}))
    for method in "py", "ols":
        assert_close(found[method].estimate[:, 0], found["r"].estimate[:, 0])
    assert (found["r"].true[:, 0] == found["r"].estimate[:, 1]).all()

    def generate(n):
        item = pd.Categorical(["yes", None], ["no", "yes"], ordered=True)
        return pd.DataFrame({"item": item, "x": [1, np.nan], "name": ["é", None], "ok": True})

    found = fits(study(population=generate, methods={"m": "mine.R:from_python"}))["m"]
    assert found.errors is None and (found.estimate == 1).all()


def test_resamples_reach_r_in_the_form_that_it_made():
    script = """
    generate <- function(n) cbind(a = rnorm(n), b = rnorm(n))
    analyse <- function(x) {stopifnot(is.matrix(x)); mean(x[, "b"])}"""
    how = {"interval": "percentile", "resamples": 50}
    methods = {"r": {"use": "mine.R:analyse"} | how, "py": {"use": lambda x: x.b.mean()} | how}
    found = fits(study(script, methods=methods, replications=2))
    assert_close(found["r"].interval(), found["py"].interval())


def test_an_r_function_gives_a_models_text():
    write("model.r", 'text <- function(k) paste("y ~", paste0("x", 1:k, collapse = " + "))')
    population = {"size": 50, "model": "y ~ 1*x1 + 2*x2; y ~~ 1*y; x1 ~~ 1*x1; x2 ~~ 1*x2"}
    methods = {"ols": {"model": "model.r:text"}}
    summary = run(study(factors={"k": [1, 2]}, population=population, methods=methods))
    assert summary.frame.query("estimand == 'y~x2'").k.tolist() == [2]
    assert [*summary.design["code"]["methods.ols"]] == ["model.r"]


def test_errors_warnings_and_crashes_cost_only_their_replications():
    script = """
    first <- function(x) x[1]
    inner <- function(x) stop("too large: ü")
    analyse <- function(x) {
      if (x[1] > 0.8) inner(x)
      if (x[1] < -1.2) tools::pskill(Sys.getpid(), tools::SIGKILL)
      if (x[1] < -0.8) quit("no")
      if (x[1] > 0) warning("positive")
      x[1]
    }"""
    methods = {"m": "mine.R:analyse", "first": "mine.R:first"}
    run(study(NORMAL + script, methods=methods, replications=20))
    found, first = stored()["m"], stored()["first"].estimate[:, 0]
    assert (first < -1.2).any() and ((first > -1.2) & (first < -0.8)).any() and (first > 0.8).any()
    assert ((found.status == Status.ERROR) == (abs(first) > 0.8)).all()
    assert (found.estimate[found.succeeded, 0] == first[found.succeeded]).all()
    assert {*found.errors[first > 0.8]} == {
        "Traceback (most recent call last):\n  analyse(x = x)\n  inner(x)\n"
        '  stop("too large: ü")\nError in inner(x): too large: ü'
    }
    assert all("R ended with status" in error for error in found.errors[first < -0.8])
    assert {*found.warnings[(first > 0) & (first < 0.8)]} == {"RWarning: positive"}
    assert {*found.warnings[first < 0]} == {None}


def test_what_scripts_do_to_their_surroundings_is_harmless(capfd):
    script = """
    rm(list = ls()); closeAllConnections()
    source("helpers.R")
    c <- serialize <- function(...) stop("mine")
    generate <- function(n) rnorm(n)
    analyse <- function(x) {
      cat("printed\\n"); message("said")
      typed <- length(readLines(file("stdin"))) + length(readLines(stdin()))
      closeAllConnections()
      depth <- nchar(getwd()); setwd("..")
      list(typed = typed, depth = depth, helped = helper())
    }
    if (sys.nframe() == 0) stop("only for the command line")"""
    write("R code/mine.R", script)
    write("R code/helpers.R", "helper <- function() 3")
    write("other.R", "helper <- function() 4; analyse <- function(x) helper()")
    methods = {"m": "R code/mine.R:analyse", "other": "other.R:analyse"}
    found = fits(study(population="R code/mine.R:generate", methods=methods))
    assert (found["m"].estimate == [0, len(str(Path.cwd())), 3]).all()
    assert (found["other"].estimate == 4).all()
    printed = capfd.readouterr()
    assert (printed.out.count("printed"), printed.err.count("said")) == (12, 12)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("analyze <- function(x) 1", "unknown function 'analyse'; did you mean 'analyze'"),
        ("analyse <- function(x) {", r"mine.R failed while loading:\n.*unexpected end of input"),
        ("library(notapackage)", "no package called .notapackage"),
        ("require(absent); analyse <- function(x) 1", "R package 'absent'"),
        ("source('gone.R')", "cannot open file 'gone.R'"),
        ("quit()", "mine.R crashed or quit while loading"),
        ("analyse <- function(x) if (x[1] > 9) absent::f(x) else 1", "R package 'absent'"),
        ("analyse <- function(x, size) 1", "methods.m: unknown name 'size'"),
        ("analyse <- function(x) 'text'", "returns a named list, .* not 'text'"),
        ("analyse <- function(x) 1; generate <- function(n) {set.seed(1); rnorm(n)}", "same data"),
    ],
)
def test_bad_input_stops_before_the_run_with_its_cause(script, message):
    with pytest.raises(InputError, match=f"(?s){message}"):
        run(study(NORMAL + script))
    assert not Path("out").exists()


def test_r_is_found_by_the_setting_or_on_the_path(monkeypatch):
    program = shutil.which(os.environ.get("SIMSTUDY_RSCRIPT", "Rscript"))
    optional = "analyse <- function(x) if (requireNamespace('absent')) absent::f(x) else 1"
    monkeypatch.setenv("SIMSTUDY_RSCRIPT", program)
    assert fits(study(NORMAL + optional, replications=1))["m"].estimate.tolist() == [[1]]
    monkeypatch.setenv("SIMSTUDY_RSCRIPT", "nowhere/Rscript")
    with pytest.raises(InputError, match="nowhere/Rscript, which is no program"):
        study()
    monkeypatch.delenv("SIMSTUDY_RSCRIPT")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match=r"Rscript is not on the PATH.*SIMSTUDY_RSCRIPT"):
        study()


def test_edits_are_noticed_where_they_could_matter():
    script = """
    source("helpers.R")
    unused <- function() 1
    vcov.mine <- function(object) 1
    analyse <- function(x) {
      if (x[1] > 9) source("rare.R")
      helper(x) + vcov(structure(1, class = "mine")) + (nrow(read.csv("pilot.csv")) > 0)
    }"""
    files = {
        "mine.R": NORMAL + script,
        "helpers.R": "helper <- function(x) if (x[1] > 9) 0 else mean(x)",
        "rare.R": "x <- 0",
        "pilot.csv": "a\n1\n",
    }
    for name, text in files.items():
        write(name, text)
    time.sleep(0.02)  # a file that is newer than the run is taken for its output
    run(study(), replications=4)
    for name, old, new, blamed in [
        ("helpers.R", "9", "8", "helpers.R has been edited"),
        ("rare.R", "0", "1", "rare.R has been edited"),
        ("mine.R", "(object) 1", "(object) 1 + 0", "methods.m: mine.R has been edited"),
        ("pilot.csv", "1", "2", "methods.m: pilot.csv has changed"),
    ]:
        write(name, files[name].replace(old, new))
        with pytest.raises(InputError, match=blamed):
            run(study())
        write(name, files[name])
    run(study(f"# A comment.\n{files['mine.R'].replace('() 1', '() 2').replace(' + ', '+')}"))
    run(study(), "at once")
    assert contents("out") == contents("at once")
    assert simstudy.replay("out", replication=7).as_stored == {"m": True}
    texts = Folder("out").design["code"]["methods.m"]
    assert [*texts] == ["mine.R", "helpers.R", "rare.R"] and "# A comment." in texts["mine.R"]


def r_processes():
    """Those that have called a function which notes its process."""
    return [int(file.name) for file in Path().glob("[0-9]*")]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.filterwarnings("ignore:.*stopped at its time limit")
def test_a_time_limit_ends_r_and_r_starts_once_otherwise():
    script = (
        "analyse <- function(x) {file.create(paste(Sys.getpid())); while (x[1] > LIMIT) 0; x[1]}"
    )
    write("study.toml", STUDY)
    write("mine.R", NORMAL + script.replace("LIMIT", "9"))
    assert "study is ready" in str(simstudy.check("study.toml"))
    run("study.toml")
    assert len(r_processes()) == 2
    first = stored()["m"].estimate[:, 0]
    write("study.toml", f"{STUDY}methods.m.time_limit = 2")
    write("mine.R", NORMAL + script.replace("LIMIT", str(np.sort(first)[-2:].mean())))
    run("study.toml", "limited")
    assert (stored("limited")["m"].succeeded == (first < first.max())).all()
    assert not any(map(is_running, r_processes()))


def test_a_busy_r_does_not_outlive_a_run_that_is_killed():
    write("study.toml", STUDY)
    write("mine.R", NORMAL + "analyse <- function(x) {file.create(paste(Sys.getpid())); repeat 0}")
    with subprocess.Popen([*SIMSTUDY, "run", "study.toml", "--workers=1"]) as command:
        try:
            [pid] = eventually(r_processes)
            assert is_running(pid)
        finally:
            command.kill()
    eventually(lambda: not is_running(pid))
