"""Finding a model by its bundled name or its path."""

from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.files.atomic import Change, apply_changes
from pomdp_inverse.files.outputs import OR_OVERWRITE, check_writable, is_same_file
from pomdp_inverse.files.schema import check_format
from pomdp_inverse.files.text import PathLike
from pomdp_inverse.formats.cassandra import read_cassandra
from pomdp_inverse.formats.model_file import read_model, read_model_file
from pomdp_inverse.formats.model_schema import FORMAT
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.timeline import Horizon

MODEL_FILE = "model.toml"


def bundled_models() -> dict[str, Path]:
    """The folder of each bundled model, by name."""
    root = Path(str(resources.files("pomdp_inverse.models")))
    return {path.parent.name: path.parent for path in sorted(root.glob(f"*/{MODEL_FILE}"))}


def locate(model: PathLike) -> Path:
    """The file that a bundled name, a model file's path or its folder stands for."""
    path, bundled = Path(model), bundled_models()
    if isinstance(model, str) and model in bundled:
        if (path / MODEL_FILE).is_file() and not is_same_file(path, bundled[model]):
            raise InputError(
                f"{model!r} is both a bundled model and a folder here. Write ./{model} for the folder, "
                "or rename it to use the bundled one."
            )
        return bundled[model] / MODEL_FILE
    if not path.exists() and not path.suffix and path.name == str(model):
        raise unknown_name("model", str(model), bundled)
    return path / MODEL_FILE if path.is_dir() else path


def is_cassandra(model: PathLike) -> bool:
    """Whether `load` reads this `model` in Cassandra's format, and so needs a horizon."""
    return Path(model).suffix.lower() in (".pomdp", ".mdp")


def load(model: PathLike | Mapping[str, Any], horizon: Horizon | None = None) -> POMDP:
    """Load a bundled model or a model file.

    Args:
        model: A bundled model's name, such as "breast_cancer"; the path of a model file or its folder; the path of a
            .pomdp or .mdp file in Cassandra's format; or a dict with the keys of a model file, where `format` may be
            left out.
        horizon: The number of epochs, or "infinite", as in `POMDP.window`. Cassandra's format needs it.

    Returns:
        The model.

    Raises:
        InputError: The model cannot be found or is invalid, or the horizon is missing or does not fit.
        LimitError: The file or the model is too large.
    """
    if isinstance(model, Mapping):
        check_format(document := {"format": FORMAT, **model}, FORMAT)
        return read_model(document, "model", Path()).window(horizon=horizon)
    path = locate(model)
    if path.suffix.lower() == ".pomdpx":
        raise InputError(f"{path}: the POMDPX format cannot be read. Give the model as a .pomdp file.")
    if not is_cassandra(path):
        pomdp = read_model_file(path)
        with located(model):
            return pomdp if horizon is None else pomdp.window(horizon=horizon)
    if horizon is None:
        raise InputError(
            f'{path}: a .pomdp file has no horizon of its own. Give one, as in `horizon=5` or `horizon="infinite"`.'
        )
    return read_cassandra(path, horizon)


def copy_model(name: str, folder: PathLike, overwrite: bool = False) -> Path:
    """Copy a bundled model into a new folder, to edit.

    Args:
        name: One of `bundled_models`.
        folder: Where to put it.
        overwrite: Whether to replace the files in a folder that is not empty.

    Returns:
        The path of the copy's model file.

    Raises:
        InputError: If there is no such model, or the folder is in use.
    """
    bundled, target = bundled_models(), Path(folder)
    if name not in bundled:
        raise unknown_name("model", name, bundled)
    # The copy is meant to be edited, so it gets no receipt. model.toml is written last, and marks it as complete.
    sources = sorted(bundled[name].iterdir(), key=lambda source: source.name == MODEL_FILE)
    files = {target / source.name: source.read_bytes() for source in sources}
    held = [path for path in target.glob("*") if not path.name.startswith(".")]
    is_unfinished = all(path.name != MODEL_FILE and path in files and path.read_bytes() == files[path] for path in held)
    if target.is_file() or not (is_unfinished or overwrite):
        raise InputError(f"{target} already exists. {OR_OVERWRITE}")
    for path in files:
        check_writable(path)
    apply_changes([Change(path, content) for path, content in files.items()])
    return target / MODEL_FILE
