"""The beliefs behind the recorded decisions.

If a result was seen but not recorded, the clinician held one of several beliefs, and the history branches. The chance
of a later action is then a mean over the branches, weighted by how well each explains what has been recorded so far.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pomdp_inverse.learning.cohort import MISSING, Cohort
from pomdp_inverse.process.arrays import Bools, Floats, Ints, distinct_rows
from pomdp_inverse.process.sparse import Sparse, compressed

# From an entry, and each branch's history, earlier belief and result, it gives the mass [branch, state] that follows.
# A result of MISSING is one that nobody saw.
Step = Callable[[int, Ints, Floats, Ints], Floats]
MOST_BRANCHES = 8  # of one history; the nearest are merged
_NEAR = 0.002  # in the square root of a belief
_NEGLIGIBLE = 1e-12


class ImpossibleHistory(Exception):
    """Its arguments are a history, and the entry that no branch reaches."""


@dataclass(frozen=True, eq=False)
class Layer:
    """The branches at one entry, in the order of their histories."""

    chances: Sparse  # [branch, branch at the entry before]
    histories: Ints
    deciding: Ints  # the branches that are nodes


@dataclass(frozen=True, eq=False)
class Decisions:
    """Decisions in the order of history and entry. A *node* is one of the beliefs that may lie behind one."""

    histories: Ints
    epochs: Ints
    actions: Ints
    covariates: Floats  # [decision, effect on the rewards]
    beliefs: Floats  # [decision, state]: the mean over its nodes
    nodes: Floats  # [node, state]
    owners: Ints  # [node]: its decision
    layers: list[Layer]  # none if each decision has one node

    @classmethod
    def at(cls, epochs: Ints, beliefs: Floats, covariates: Floats, actions: Ints | None = None) -> "Decisions":
        """Decisions at known beliefs, each by another person."""
        numbers = np.arange(len(epochs))
        return cls(
            numbers, epochs, 0 * numbers if actions is None else actions, covariates, beliefs, beliefs, numbers, []
        )

    def mixed(self, logs: Floats, slopes: Floats) -> tuple[Floats, Floats, Floats]:
        """Turn the actions' log-probabilities [node, action] and their `slopes` into those of the decisions.

        It also gives each node's probability, given its decision's action.
        """
        chances, posterior, first = np.exp(np.maximum(logs, -200)), np.empty(len(logs)), 0
        # The last axis holds a number, and then its derivatives.
        by_node = chances[..., None] * np.concatenate([np.ones((*logs.shape, 1)), slopes], axis=2)
        by_decision = np.empty((len(self.actions), *by_node.shape[1:]))
        mass = np.eye(by_node.shape[2])[np.zeros(self.layers[0].chances.shape[1], dtype=np.intp)]
        for layer in self.layers:
            mass = layer.chances @ mass
            totals = np.add.reduceat(mass, _firsts(layer.histories))[layer.histories]
            mass /= totals[:, :1]
            mass[:, 1:] -= mass[:, :1] * totals[:, 1:] / totals[:, :1]
            if len(layer.deciding):
                nodes = slice(first, first := first + len(layer.deciding))
                own, owners = mass[layer.deciding, None], self.owners[nodes]
                joint = own[..., :1] * by_node[nodes]
                joint[..., 1:] += own[..., 1:] * chances[nodes, :, None]
                by_decision[owners[_firsts(owners)]] = np.add.reduceat(joint, _firsts(owners))
                mass[layer.deciding] = joint[np.arange(len(owners)), self.actions[owners]]
                posterior[nodes] = mass[layer.deciding, 0] / by_decision[owners, self.actions[owners], 0]
        return np.log(by_decision[..., 0]), by_decision[..., 1:] / by_decision[..., :1], posterior


def follow(
    cohort: Cohort, results: Ints, was_seen: Bools, step: Step, is_open: Bools, epochs: Ints, covariates: Floats
) -> tuple[Decisions, Floats]:
    """Filter some histories, which come longest first. It also gives the mean beliefs [history, entry, state].

    Args:
        results: [history, entry]: the code of what was learned on the way there.
        was_seen: Where a result was seen in full, even if it is missing in whole or in part.
        is_open: The states in which anything is decided.
        epochs: Each entry's.
        covariates: [history, entry, effect].
    """
    # A code's options are observations, and last that nothing was seen.
    options = np.pad(np.vstack([cohort.signal_sets, np.zeros_like(cohort.signal_sets[0])]), ((0, 0), (0, 1)))
    options[-1, -1] = True
    codes = np.where((results == MISSING) & was_seen, len(options) - 2, results)
    histories, beliefs, shares = np.arange(len(cohort)), np.zeros((len(cohort), len(is_open))), np.ones(len(cohort))
    means, decides = np.zeros((*results.shape, len(is_open))), cohort.decisions.copy()
    links, nodes, places = [], [], []
    for t in range(int(cohort.lengths.max())):
        n_before, present = len(histories), int((cohort.lengths > t).sum())
        parents, seen = np.nonzero(options[codes[histories[histories < present], t]])
        mass = step(t, histories[parents], beliefs[parents], np.where(seen == options.shape[1] - 1, MISSING, seen))
        # Of a result that nobody saw in full, the possibilities make one belief.
        apart = np.flatnonzero(was_seen[histories[parents], t] | (np.diff(parents, prepend=-1) > 0))
        if len(apart) < len(parents):
            parents, mass = parents[apart], np.add.reduceat(mass, apart)
        chances, histories = mass.sum(axis=1), histories[parents]
        totals = np.bincount(histories, shares[parents] * chances, present)
        if not totals.all():
            raise ImpossibleHistory(int(totals.argmin()), t)
        shares = shares[parents] * chances / totals[histories]
        kept = shares > _NEGLIGIBLE
        histories, beliefs, shares = histories[kept], mass[kept] / chances[kept, None], shares[kept]
        branches = np.arange(len(histories))
        if len(histories) > present:
            branches, histories, beliefs, shares = _merged(histories, beliefs, shares)
        means[:present, t] = np.add.reduceat(beliefs * shares[:, None], _firsts(histories))
        decides[:present, t] &= means[:present, t, is_open].any(axis=1)
        deciding = np.flatnonzero(decides[histories, t])
        links.append(((chances[kept], (branches, parents[kept])), (len(histories), n_before), histories, deciding))
        nodes.append(beliefs[deciding])
        places.append(histories[deciding] * results.shape[1] + t)
    decides &= np.arange(results.shape[1]) < cohort.lengths[:, None]
    owners = np.flatnonzero(decides).searchsorted(np.concatenate(places))
    columns = np.nonzero(decides)[0], epochs[decides], cohort.actions[decides], covariates[decides], means[decides]
    if all(len(histories) == histories[-1] + 1 for _, _, histories, _ in links):
        return Decisions(*columns, means[decides], np.arange(len(owners)), []), means
    layers = [Layer(compressed(entries, shape), *rest) for entries, shape, *rest in links]
    return Decisions(*columns, np.concatenate(nodes), owners, layers), means


def _merged(histories: Ints, beliefs: Floats, shares: Floats) -> tuple[Ints, Ints, Floats, Floats]:
    """Each branch's new number; and the new branches' histories, beliefs and shares."""
    widths, roots = np.full(histories[-1] + 1, _NEAR), np.sqrt(beliefs[:, np.ptp(beliefs, axis=0) > 0])
    cells, crowded = np.zeros((len(roots), roots.shape[1] + 1), dtype=">u4"), np.ones(len(histories), dtype=bool)
    cells[:, 0] = histories  # first and big-endian, so that the bytes sort by history
    while crowded.any():
        cells[crowded, 1:] = np.rint(roots[crowded] / widths[histories[crowded], None])
        counts = np.bincount(histories[crowded][distinct_rows(cells[crowded])[0]], minlength=len(widths))
        widths, crowded = widths * 1.5, (counts > MOST_BRANCHES)[histories]
    first, numbers = distinct_rows(cells)
    totals, sums = np.bincount(numbers, shares).astype(float), np.zeros((len(first), beliefs.shape[1]))
    np.add.at(sums, numbers, beliefs * shares[:, None])
    return numbers, histories[first], sums / totals[:, None], totals


def _firsts(numbers: Ints) -> Ints:
    """Where each run of equal numbers begins."""
    return np.flatnonzero(np.diff(numbers, prepend=-1))
