"""The ordered variables of a user's population."""

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.design.design import draw
from simstudy.execution.simulate import simulate
from simstudy.user_functions.population import OwnGenerator
from support import assert_close

MODEL = "f =~ x0 + x1 + x2 + x3"


def items(rng, coding):
    latent = rng.normal(size=(300, 1)) + rng.normal(size=(300, 4))
    frame = pd.DataFrame(np.digitize(latent, [-0.5, 0.7])).add_prefix("x")
    if coding == "numbers":
        return frame
    levels = ["low", "some", "high"] if coding == "texts" else [0.5, 1.5, 2.5]
    return frame.apply(lambda x: pd.Categorical.from_codes(x, levels, ordered=True))


def study(coding, **method):
    population = {"use": items, "coding": coding}
    methods = {"m": {"model": MODEL} | method}
    return simstudy.Design(seed=1, replications=2, population=population, methods=methods)


@pytest.mark.parametrize("coding", ["numbers", "halves", "texts"])
@pytest.mark.parametrize("use", ["wls", "mml"])
def test_items_are_chosen_and_fitted_as_on_real_data(use, coding):
    design = study(coding, use=use)
    [condition] = design.conditions()
    found = simulate(design, condition, range(1))["m"]
    sample = draw(design, condition, range(1), design.built_population.at(condition.values))
    real = simstudy.fit(sample.frame(0), MODEL, method=use).estimates
    assert "x0|t2" in found.names
    assert_close(found.estimate[0], real.estimate[list(found.names)])


def test_a_text_keeps_its_rank_in_a_data_set_that_lacks_a_category():
    design = study("texts", use="wls")
    generator = design.built_population.at(design.conditions()[0].values)
    frame = items(np.random.default_rng(1), "texts")
    frame["x0"] = pd.Categorical(["high"] * len(frame), ordered=True)
    assert (generator.rows_of(frame).values[:, 0] == 3).all()
    frame["x0"] = pd.Categorical(["top"] * len(frame), ordered=True)
    with pytest.raises(simstudy.InputError, match="'x0' does not always have the category 'top'"):
        generator.rows_of(frame)


def test_the_categories_are_learnt_once_in_a_condition(monkeypatch):
    design = study("numbers", use="wls")
    [condition] = design.conditions()
    simulate(design, condition, range(1))
    drawn, plain = [], OwnGenerator.draw
    monkeypatch.setattr(
        OwnGenerator, "draw", lambda *given: drawn.append(given[2]) or plain(*given)
    )
    simulate(design, condition, range(1, 2))
    assert drawn == [range(1, 2)]
