"""Policies in files: our own JSON, and those of pomdp-solve and SARSOP."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import NonNegativeInt

from pomdp_inverse.errors import InputError, located
from pomdp_inverse.files.schema import Section, check_format, validate
from pomdp_inverse.files.text import PathLike, read_json, write_text
from pomdp_inverse.formats.alpha_vectors import read_vectors
from pomdp_inverse.formats.policy_graphs import read_graph
from pomdp_inverse.process.arrays import position
from pomdp_inverse.process.policies import Controller, Policy, PolicyGraph, as_graph
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import BeliefsLike, PolicyLike
from pomdp_inverse.process.table import Table

FORMAT = 1
_CUT_OFF = 1.0001e-12  # the discount up to which earlier releases wrote out the epochs of an infinite horizon
_POLICY_FILE = re.compile(r"(.*\.(?:pg\d*|json|policy|alpha\d*))(:converged)?(?::(\d+))?", re.IGNORECASE)


class _Node(Section):
    action: str
    next: list[NonNegativeInt]  # a node of the next epoch, for each observation


class _Controller(Section):
    nodes: dict[str, tuple[str, dict[str, str]]]
    start: str | None


class _PolicyFile(Section):
    format: int
    observations: list[str]
    epochs: list[list[_Node]]
    is_endless: bool = False  # then there is one epoch, whose nodes lead back into it
    controller: _Controller | None = None  # the same policy, for any horizon


class _TableFile(Section):
    format: int
    table: list[dict[str, str]]  # each state's action: once, or for each epoch


def names_a_policy_file(text: str) -> bool:
    """Whether `text` is a path that `read_policy` takes, and not a policy's name or actions."""
    return bool(_POLICY_FILE.fullmatch(text))


def policy_to_dict(policy: Policy, pomdp: POMDP) -> dict[str, Any]:
    if isinstance(policy, Table):
        return {"format": FORMAT, "table": [actions.to_dict() for _, actions in policy.to_frame().items()]}
    graph = as_graph(policy, pomdp.observations)
    epochs = [
        [
            {"action": graph.action_names[action], "next": after}
            for action, after in zip(choices.tolist(), successors.tolist(), strict=True)
        ]
        for choices, successors in zip(graph.choices, graph.successors, strict=True)
    ]
    endless = {"is_endless": True} if graph.is_endless else {}
    return {"format": FORMAT, "observations": list(graph.observation_names), "epochs": epochs, **endless}


def write_policy(policy: PolicyLike, pomdp: POMDP, path: PathLike, *, overwrite: bool = False) -> None:
    """Save a policy as JSON, for `read_policy`.

    Args:
        policy: Any, such as `optimize(pomdp).policy`. A `Controller`, or any policy for an infinite horizon, can be
            read again at any horizon.
        pomdp: The model that it is for.
        path: The file to write. `read_policy` needs its name to end in .json.
        overwrite: Whether to replace a file that pomdp-inverse did not write, or that was edited since.

    Raises:
        InputError: `path` cannot be written, or may not be replaced.
    """
    document = policy_to_dict(pomdp.policy(policy), pomdp)
    if isinstance(policy, Controller):
        document["controller"] = {"nodes": policy.nodes, "start": policy.start}
    write_text(path, json.dumps(document) + "\n", overwrite)


def read_policy(path: PathLike, pomdp: POMDP, belief: BeliefsLike = None, *, solved_for: POMDP | None = None) -> Policy:
    """Read a policy saved by `write_policy`, or one from pomdp-solve or SARSOP.

    Args:
        path: FILE.json; or FILE.pg, either converged with FILE.alpha beside it, or with FILE.pg1 and its other epochs;
            or FILE.pgK for a horizon of K. Add :converged to skip the convergence check, and :NODE for the start node.
            FILE.policy from SARSOP, or FILE.alpha alone, holds vectors. The policy takes the best one's action.
        pomdp: The model, which sets the policy's horizon.
        belief: The belief at which a graph's best start node is chosen, if `path` names none; the start belief by
            default. The nodes' values come from FILE.alpha if it exists, and otherwise from the known rewards.
            Vectors are followed from this belief.
        solved_for: The model that pomdp-solve was given, if its rewards differ from those of `pomdp`.

    Returns:
        The policy, as `POMDP.policy` gives it.

    Raises:
        InputError: The file cannot be read, does not fit the model or its horizon, or is one epoch of a graph without
            the others.
        LimitError: A file's vectors reach too many beliefs.
    """
    match = _POLICY_FILE.fullmatch(str(path))
    if not match:
        raise InputError(f"{path} is not a policy file. Give one that ends in .json, .pg, .alpha or .policy.")
    file = Path(match[1])
    is_a_graph = file.suffix.lower().startswith(".pg")
    if not is_a_graph and (match[2] or match[3]):
        raise InputError(f"{path}: only a .pg file takes :converged or a start node. Give {file} alone.")
    if file.suffix.lower() == ".json":
        return _read_json(file, pomdp)
    if solved_for and (solved_for.states, solved_for.actions) != (pomdp.states, pomdp.actions):
        raise InputError("solved_for has other states or actions than the model. Only its rewards may differ.")
    mean_belief = np.mean(list(pomdp.beliefs(belief).values()), axis=0)
    if not is_a_graph:
        if len(pomdp.beliefs(belief)) > 1 and not pomdp.fully_observed:
            raise InputError(f"{file} acts on the belief, so it is read from one start belief at a time. Give one.")
        return replace(read_vectors(file, pomdp, mean_belief), name=file.name)
    models = [pomdp, solved_for] if solved_for else [pomdp]
    return pomdp.policy(read_graph(file, match[3], bool(match[2]), mean_belief, models))


def _read_json(path: Path, pomdp: POMDP) -> Policy:
    document = read_json(path)
    with located(path):
        check_format(document, FORMAT)
        if "table" in document:
            rows = [Table(row)._check(pomdp).actions for row in validate(_TableFile, document).table]
            return pomdp.policy(Table(np.array(rows), path.name))
        if "epochs" not in document:
            raise InputError("This is not a policy. Write one with `write_policy`.")
        file = validate(_PolicyFile, document)
        if file.controller is not None:
            return replace(pomdp.policy(Controller(file.controller.nodes, file.controller.start)), name=path.name)
        sizes = [*map(len, file.epochs), sum(map(len, file.epochs)) if file.is_endless else 1]
        for epoch, layer in enumerate(file.epochs):
            if not layer or any(
                len(n.next) != len(file.observations) or max(n.next, default=0) >= sizes[epoch + 1] for n in layer
            ):
                raise InputError(f"Each node of epoch {epoch} must lead to a node of the next for every observation.")
        choices = tuple(np.array([position(n.action, pomdp.actions, "action") for n in layer]) for layer in file.epochs)
        successors = tuple(np.array([node.next for node in layer]) for layer in file.epochs)
        if not choices or (file.is_endless and len(choices) > 1):
            raise InputError("`epochs` must list at least one epoch, and only one if the policy is endless.")
        seen = tuple(file.observations)
        graph = PolicyGraph(choices, successors, pomdp.actions, seen, path.name, is_endless=file.is_endless)
        was_cut_off = pomdp.timeline.is_endless and not file.is_endless and pomdp.discount ** len(graph) <= _CUT_OFF
        return pomdp.policy(graph._looped() if was_cut_off else graph)
