"""The quadratic program behind constrained fits, against dense linear algebra."""

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.linalg import null_space

from simstudy.optimiser.program import Partition, Program
from simstudy.optimiser.quadratic import solve
from simstudy.optimiser.reduced import Reduced
from support import assert_close

SLOTS = np.array([[0, 1, 2, 7, 8], [3, 4, 7, 8, -1], [5, 6, 7, 8, -1]])
READ = np.array([1, 3, 4, 8])


def random_program(seed, equalities, inequalities):
    """A feasible program, with its gradient, information and Jacobian in dense form."""
    rng, count = np.random.default_rng(seed), equalities + inequalities
    roots, gradient = rng.normal(size=(1, 3, 5, 7)), rng.normal(size=(1, 3, 5))
    information, jacobian = roots @ roots.mT, rng.normal(size=(1, count, 4))
    is_equality = np.arange(count) < equalities
    values = jacobian @ rng.normal(size=4) + rng.uniform(size=count) * ~is_equality
    program = Program(
        gradient, information, values, jacobian, is_equality, np.ones((1, count), bool)
    )
    spread = 1.0 * (SLOTS[..., None] == np.arange(9))
    g, h = np.vecdot(gradient[0, ..., None], spread, axis=1), spread.mT @ information[0] @ spread
    return program, g.sum(axis=0), h.sum(axis=0), jacobian[0] @ np.eye(9)[READ]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(0, 2), st.integers(0, 14))
@example(104, 2, 8)  # a violated inequality whose value the active ones fix
def test_the_answer_meets_the_kuhn_tucker_conditions(seed, equalities, inequalities):
    program, g, h, jacobian = random_program(seed, equalities, inequalities)
    answer = solve(Partition.of(SLOTS, np.arange(9), READ), program, ~program.applies)
    step, multipliers = answer.step[0], answer.multipliers[0]
    values = program.values[0] + jacobian @ step
    assert not answer.singular[0]
    assert_close(g + h @ step, jacobian.T @ multipliers, atol=1e-7)
    assert_close(values[:equalities], 0, atol=1e-8)
    assert_close(np.minimum(values, multipliers)[equalities:], 0, atol=1e-8)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 3))
def test_the_inverse_is_that_within_the_constraints(seed, equalities):
    program, _, h, jacobian = random_program(seed, equalities, 0)
    reduced, z = Reduced.of(Partition.of(SLOTS, np.arange(9), READ), program), null_space(jacobian)
    assert_close(
        reduced.inverse(tuple(range(9)))[0], z @ np.linalg.inv(z.T @ h @ z) @ z.T, atol=1e-9
    )
