"""Following each rule of a family from test to test, compiled by Numba. `families.py` says what it computes."""

import numpy as np

from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.rules import NEVER, ROUTINE, next_test
from pomdp_inverse.solvers.compilation import allocation_free, dot

SIGNATURE = (
    "(intp[:, :, ::1], intp[:, :, ::1], intp[::1], intp[::1], intp[::1], float64[::1], float64[:, :, :, ::1], "
    "intp[:, ::1], intp[::1], float64[:, :, :, :, ::1], float64[:, :, ::1])"
)
_next_test = allocation_free(next_test)


def kernel(
    bands: Ints,
    steps: Ints,
    until: Ints,
    first_steps: Ints,
    following: Ints,
    belief: Floats,
    advantages: Floats,
    branches: Ints,
    waits: Ints,
    moves: Floats,
    idle: Floats,
) -> Floats:
    """The sum of the advantages of each member's tests, as [member, case]. The first five arguments are its plan."""
    horizon, n_actions, n_cases, n_states = advantages.shape
    totals = np.zeros((len(bands), n_cases))
    # Those whose next test is the same one, and leads to the same step, share a node.
    mass = np.zeros((horizon, len(following) * n_actions, idle.shape[2]))
    is_reached = np.zeros((horizon, len(following) * n_actions), np.bool_)
    waiting = np.zeros((2, idle.shape[2]))
    longest_within = np.zeros(horizon + 1, np.intp)
    for number in range(len(waits)):
        for wait in range(waits[number], horizon + 1):
            longest_within[wait] = number

    for member in range(len(bands)):
        own_bands, own_steps = bands[member], steps[member]
        start, test = _next_test(own_bands, own_steps, until[member], -NEVER, ROUTINE)
        if start >= horizon:
            continue
        for state in range(n_states):
            waiting[0, state] = belief[state]
        _wait(waiting, idle, 0, start, mass[start, test])
        is_reached[start, test] = True
        for t in range(start, horizon):
            for node in range(mass.shape[1]):
                if not is_reached[t, node]:
                    continue
                x, (pending, action) = mass[t, node], divmod(node, n_actions)
                for case in range(n_cases):
                    totals[member, case] += dot(advantages[t, action, case], x)
                for result in range(len(first_steps)):
                    if branches[action, result] < 0:
                        continue
                    step = first_steps[result] or pending
                    due, test = _next_test(own_bands, own_steps, until[member], t, step)
                    if due >= horizon:
                        continue
                    target, number = following[step] * n_actions + test, longest_within[due - t]
                    move, is_reached[due, target] = moves[t, number, branches[action, result]], True
                    if t + waits[number] == due:
                        _add_product(x, move, mass[due, target])
                    else:
                        _add_product(x, move, waiting[0])
                        _wait(waiting, idle, t + waits[number], due, mass[due, target])
                is_reached[t, node] = False
                for state in range(n_states):
                    x[state] = 0.0
    return totals


@allocation_free
def _wait(waiting: Floats, idle: Floats, first: int, due: int, total: Floats) -> None:
    """Carry `waiting[0]` through some idle epochs, and add it to `total`. Both rows of `waiting` end as zeros."""
    for t in range(first, due):
        _add_product(waiting[0], idle[t], waiting[1])
        for state in range(len(total)):
            waiting[0, state], waiting[1, state] = waiting[1, state], 0.0
    for state in range(len(total)):
        total[state] += waiting[0, state]
        waiting[0, state] = 0.0


@allocation_free
def _add_product(x: Floats, matrix: Floats, total: Floats) -> None:
    """Four columns at a time stay in registers, which triples the speed on small matrices."""
    for column in range(0, matrix.shape[1], 4):
        first = second = third = fourth = 0.0
        for state in range(len(matrix)):
            first += x[state] * matrix[state, column]
            second += x[state] * matrix[state, column + 1]
            third += x[state] * matrix[state, column + 2]
            fourth += x[state] * matrix[state, column + 3]
        total[column] += first
        total[column + 1] += second
        total[column + 2] += third
        total[column + 3] += fourth
