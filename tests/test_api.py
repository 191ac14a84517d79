"""Every public name has a complete docstring, and is in the API reference."""

import ast
import dataclasses
import inspect
import pkgutil
import re
import textwrap
from pathlib import Path

import public_api
import pytest
import reference

import pomdp_inverse as pi

ENTRIES = public_api.public_api()
PUBLIC = [item for entry in ENTRIES for item in (entry, *entry.members) if entry.name not in reference.type_aliases()]


def test_every_public_name_is_in_the_reference():
    documented = reference.documented()
    classes = [target for target in map(pkgutil.resolve_name, documented) if inspect.isclass(target)]
    missing = [e.name for e in ENTRIES if f"pomdp_inverse.{e.name}" not in documented and e.target not in classes]
    assert not missing, f"Add a ::: line to a page in docs/reference/api for each of {missing}"


def test_the_reference_has_only_public_names_and_each_once():
    public, paths = {entry.target for entry in ENTRIES}, reference.directives()
    targets = [pkgutil.resolve_name(path) for path in paths]
    assert [path for path, target in zip(paths, targets, strict=True) if target not in public] == []
    assert len(set(targets)) == len(targets)


@pytest.mark.parametrize("entry", PUBLIC, ids=lambda entry: entry.name)
def test_a_public_name_is_documented(entry):
    found = faults(entry)
    assert not found, f"{entry.name}: {'; '.join(found)}"


def faults(entry):
    """What the entry's docstring lacks or gets wrong."""
    docstring = public_api.docstring(entry)
    sections = docstring.sections
    if not docstring.text:
        return ["it has no docstring of its own"]
    parameters = [parameter.name for parameter in public_api.parameters(entry)]
    if parameters and not sections and entry.kind != "class":
        return faults_of_a_sentence(entry, docstring.text, parameters)
    section, allowed = "Args", set(parameters)
    if entry.target is pi.RewardSet:  # it comes from a program, and is never constructed
        parameters = []
    if dataclasses.is_dataclass(entry.target) and "Attributes" in sections and "Args" not in sections:
        section = "Attributes"
        allowed = {field.name for field in dataclasses.fields(entry.target)} | set(dir(entry.target))
        parameters = [name for name in parameters if not name.startswith("_")]
    named, in_the_text = docstring.names(section), re.findall(r"`(\w+)`", docstring.text)
    found = [f"{name} is not under {section}" for name in parameters if name not in named + in_the_text]
    found += [f"{section} names {name}, which does not exist" for name in named if name not in allowed]
    found += [f"{name} has no description" for name, description in sections.get(section, []) if not description]
    if entry.kind in ("function", "method") and parameters:
        annotation = inspect.signature(entry.target).return_annotation
        if annotation not in (None, "None", inspect.Signature.empty) and not sections.get("Returns"):
            found.append("it has no Returns")
    if any(map(has_a_raise, bodies(entry))) and not sections.get("Raises"):
        found.append("it has no Raises")
    return found


def faults_of_a_sentence(entry, text, parameters):
    """A small function may say it all in a sentence, which must then name each parameter and any error."""
    found = [f"{name} is not named" for name in parameters if f"`{name}`" not in text]
    return found + ["it names no error"] * (any(map(has_a_raise, bodies(entry))) and "Error" not in text)


def bodies(entry):
    """The functions that run when the entry is called."""
    if entry.kind == "class":
        constructors = [getattr(entry.target, name, None) for name in ("__init__", "__post_init__")]
        return [function for function in constructors if inspect.isfunction(function)]
    return [entry.target] if entry.kind in ("function", "method") else []


def has_a_raise(function):
    if not Path(inspect.unwrap(function).__code__.co_filename).is_file():
        return False  # a dataclass's generated __init__
    if function.__module__ == "typing":
        return False  # a protocol's __init__
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    return any(isinstance(node, ast.Raise) for node in ast.walk(tree))


ARGS, RETURNS, RAISES = "Args:\n    x: A number.", "Returns:\n    Its root.", "Raises:\n    ValueError: If x < 0."


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        (["A root.", ARGS, RETURNS, RAISES], []),
        ([], ["it has no docstring of its own"]),
        (["The root of `x`. A negative one gives a `ValueError`."], []),
        (["A root."], ["x is not named", "it names no error"]),
        (["A root.", RETURNS, RAISES], ["x is not under Args"]),
        (["A root.", ARGS + "\n    y: Another.", RETURNS, RAISES], ["Args names y, which does not exist"]),
        (["A root.", "Args:\n    x:", RETURNS, RAISES], ["x has no description"]),
        (["A root.", ARGS, RAISES], ["it has no Returns"]),
        (["A root.", ARGS, RETURNS], ["it has no Raises"]),
    ],
)
def test_each_fault_of_a_docstring_is_found(parts, expected):
    def root(x: float) -> float:
        if x < 0:
            raise ValueError(x)
        return x**0.5

    root.__doc__ = "\n\n".join(parts)
    assert faults(public_api.Entry("root", "function", root)) == expected


def test_an_inherited_or_generated_docstring_does_not_count():
    class Base:
        """Documented."""

    class Plain(Base):
        pass

    @dataclasses.dataclass
    class Generated(Base):
        x: int

    for cls in (Plain, Generated):
        assert faults(public_api.Entry(cls.__name__, "class", cls)) == ["it has no docstring of its own"]


def test_returned_classes_and_their_members_are_public():
    names = [entry.name for entry in PUBLIC]
    assert {"Evaluation.to_dict", "Learned.estimates", "POMDP.from_arrays", "Timeline.ages", "risk.gail"} <= set(names)
    assert "objectives.Objective.build" in names
    assert "objectives.Maximize.build" not in names
    assert len(names) == len(set(names))


def test_errors_name_python_arguments(tmp_path):
    """The command line rewrites these exact forms into its flags."""
    tiger = pi.load("tiger")
    terms = [pi.Term("cost", [[1]], valued=False), pi.Term("large", [[1]], 5)]
    unvalued = pi.POMDP.from_arrays([[[1]]], [[[1]]], terms, horizon=2)
    pi.write_pomdp(tiger, tmp_path / "tiger.pomdp")
    (tmp_path / "other.json").write_text('{"format": 1}')
    calls = {
        "`horizon=5`": lambda: pi.load(tmp_path / "tiger.pomdp"),
        '`with_values({"cost": X})`': unvalued.require_values,
        "`Result.apply`": unvalued.require_values,
        '`with_bounds({"cost": (LOW, HIGH)})`': lambda: unvalued.require_bounds("cost"),
        "`write_policy`": lambda: pi.read_policy(tmp_path / "other.json", tiger),
        '`terms="A,B"`': lambda: pi.policy_map(unvalued, "cost"),
    }
    for form, call in calls.items():
        with pytest.raises(pi.InputError, match=re.escape(form)):
            call()
