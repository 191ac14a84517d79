"""Policies in files: our own JSON, and pomdp-solve's policy graphs."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import NonNegativeInt

from pomdp_inverse.errors import InputError, located
from pomdp_inverse.formats.files import PathLike, read_json, read_text, write_text
from pomdp_inverse.formats.schema import Section, check_format, validate
from pomdp_inverse.process.arrays import Floats, position
from pomdp_inverse.process.controllers import Controller, Policy, PolicyGraph, as_graph
from pomdp_inverse.process.pomdp import POMDP, BeliefsLike

FORMAT = 1
_POLICY_FILE = re.compile(r"(.*\.(?:pg|json))(?::(\d+))?", re.IGNORECASE)
_MOST_SWEEPS = 2_000


class _Node(Section):
    action: str
    next: list[NonNegativeInt]  # a node of the next epoch, for each observation


class _PolicyFile(Section):
    format: int
    observations: list[str]
    epochs: list[list[_Node]]


def names_a_policy_file(text: str) -> bool:
    return bool(_POLICY_FILE.fullmatch(text))


def policy_to_dict(policy: Policy, pomdp: POMDP) -> dict[str, Any]:
    graph = as_graph(policy, pomdp.observations)
    epochs = [
        [
            {"action": graph.action_names[action], "next": after}
            for action, after in zip(choices.tolist(), successors.tolist(), strict=True)
        ]
        for choices, successors in zip(graph.choices, graph.successors, strict=True)
    ]
    return {"format": FORMAT, "observations": list(graph.observation_names), "epochs": epochs}


def write_policy(policy: Policy, pomdp: POMDP, path: PathLike) -> None:
    write_text(path, json.dumps(policy_to_dict(policy, pomdp)) + "\n")


def read_policy(path: PathLike, pomdp: POMDP, belief: BeliefsLike = None) -> Policy:
    """Read FILE.json from `write_policy`, or pomdp-solve's FILE.pg, or FILE.pg:NODE to say where it starts.

    A .pg file names no start. By default it is the node that is best at `belief`: by FILE.alpha where that
    lies beside it, and otherwise by the model's known rewards.
    """
    match = _POLICY_FILE.fullmatch(str(path))
    if not match:
        raise InputError(f"{path} is not a policy file. Give one that ends in .pg or .json.")
    file = Path(match[1])
    if file.suffix.lower() == ".json":
        return _read_json(file, pomdp)
    text = read_text(file)
    with located(file):
        nodes = _parse_graph(text, pomdp)
        start = match[2] or _best_node(file, nodes, pomdp, np.mean(list(pomdp.beliefs(belief).values()), axis=0))
        return replace(pomdp.policy(Controller(nodes, start)), name=file.name)


def _read_json(path: Path, pomdp: POMDP) -> Policy:
    document = read_json(path)
    with located(path):
        check_format(document, FORMAT)
        if "epochs" not in document:
            raise InputError("This is not a policy. Write one with `optimize --save FILE.json`.")
        file = validate(_PolicyFile, document)
        sizes = [*map(len, file.epochs), 1]
        for epoch, layer in enumerate(file.epochs):
            if not layer or any(
                len(n.next) != len(file.observations) or max(n.next, default=0) >= sizes[epoch + 1] for n in layer
            ):
                raise InputError(f"Each node of epoch {epoch} must lead to a node of the next for every observation.")
        choices = tuple(np.array([position(n.action, pomdp.actions, "action") for n in layer]) for layer in file.epochs)
        successors = tuple(np.array([node.next for node in layer]) for layer in file.epochs)
        return pomdp.policy(PolicyGraph(choices, successors, pomdp.actions, tuple(file.observations), path.name))


def _parse_graph(text: str, pomdp: POMDP) -> dict[str, tuple[str, dict[str, str]]]:
    """A line is a node, its action, and its next node per observation; - or X where that cannot be seen."""
    rows = {number: line.split() for number, line in enumerate(text.splitlines(), 1) if line.strip()}
    nodes, known = {}, {words[0] for words in rows.values()}
    actions = {str(index): name for index, name in enumerate(pomdp.actions)}
    for number, (node, *words) in rows.items():
        with located(f"line {number}"):
            if len(words) != 1 + len(pomdp.observations) or words[0] not in actions or node in nodes:
                raise InputError(
                    f"expected a new node, an action from 0 to {len(actions) - 1} and {len(pomdp.observations)} next "
                    "nodes. Check that the graph belongs to this model."
                )
            for target in set(words[1:]) - known - {"-", "X"}:
                raise InputError(
                    f"there is no node {target}. A graph that has not converged refers to another epoch's."
                )
            following = {
                z: target if target in known else node for z, target in zip(pomdp.observations, words[1:], strict=True)
            }
            nodes[node] = actions[words[0]], following
    if not nodes:
        raise InputError("line 1: the file has no nodes.")
    return nodes


def _best_node(file: Path, nodes: dict[str, tuple[str, dict[str, str]]], pomdp: POMDP, belief: Floats) -> str:
    names, alpha = list(nodes), file.with_suffix(".alpha")
    if alpha.exists():
        try:
            vectors = np.array(read_text(alpha).split(), dtype=float).reshape(len(names), 1 + len(belief))[:, 1:]
        except ValueError:
            raise InputError(f"{alpha} does not hold an action and {len(belief)} numbers for each node.") from None
        return names[int((vectors @ belief).argmax())]
    actions = [pomdp.actions.index(action) for action, _ in nodes.values()]
    places = {name: place for place, name in enumerate(names)}
    targets = np.array([[places[target] for target in following.values()] for _, following in nodes.values()])
    kernels, costs = (
        pomdp.dynamics.kernel(0)[actions],
        pomdp.sign * (pomdp.running_incidence(0) @ pomdp.rewards[:, 0])[actions],
    )
    to_go = np.zeros(costs.shape)
    # The graph was made for an endless horizon, so its nodes are compared over one where the discount allows.
    for _ in range(_MOST_SWEEPS if pomdp.discount < 1 else pomdp.horizon):
        before, to_go = to_go, costs + pomdp.discount * np.einsum("nszm,nzm->ns", kernels, to_go[targets])
        if np.allclose(before, to_go, rtol=1e-12, atol=0):
            break
    return names[int((to_go @ belief).argmin())]
