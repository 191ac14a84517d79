import ast
import inspect
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
import reference

import pomdp_inverse as pi

PACKAGE = Path(__file__).parents[1] / "pomdp_inverse"
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
LAYERS = [
    {"errors", "round_off", "part"},
    {"activity", "workers", "files"},
    {"report", "formulas"},
    {"process", "wording"},  # which a model needs for its own report
    {"formats", "solvers"},
    {"forward"},
    {"rivals", "draws"},
    {"inverse"},
    {"studies", "learning"},
    {"plots"},
    {"dissertation"},
    {"cli"},
    {"__main__"},
]
LAYER_OF = {name: number for number, names in enumerate(LAYERS) for name in names}
USERS = {name: path for name, path in MODULES.items() if name.split(".")[1:2] in (["studies"], ["cli"])}


def imports_in(path, at_run_time=False):
    """The dotted path of each of our own names that a file imports, lazy imports included."""
    tree = ast.parse(path.read_text())
    if at_run_time:
        tree.body = [
            node for node in tree.body if not (isinstance(node, ast.If) and "TYPE_CHECKING" in ast.dump(node.test))
        ]
    lines = [
        node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.module.startswith("pomdp_inverse")
    ]
    return [f"{line.module}.{alias.name}" for line in lines for alias in line.names]


def home_of(dotted):
    """The module that an imported name comes from, or is."""
    module, _, name = dotted.rpartition(".")
    if module == "pomdp_inverse":
        module = pi._homes()[name]
    return f"{module}.{name}" if f"{module}.{name}" in MODULES else module


def test_imports_point_one_way():
    upwards = []
    for name, path in MODULES.items():
        for other in map(home_of, imports_in(path) if name != "pomdp_inverse" else ()):
            own, theirs = name.split(".")[1], other.split(".")[1]
            if LAYER_OF[theirs] >= LAYER_OF[own] and theirs != own and {own, theirs} != {"process", "wording"}:
                upwards.append(f"{name} imports {other}")
    assert upwards == []


def test_there_is_no_import_cycle():
    """A part may name the type of its whole, as an objective names `InverseProgram`, but may not import it."""
    graph = {name: set(map(home_of, imports_in(path, at_run_time=True))) for name, path in MODULES.items()}
    assert "pomdp_inverse.inverse.model" in graph["pomdp_inverse.inverse.rival_rows"]
    TopologicalSorter(graph).prepare()  # which raises CycleError, with the cycle


@pytest.mark.parametrize("package", ["learning", "dissertation"])
def test_a_newcomer_can_skip(package):
    """Only the package's front door imports it."""
    importers = {name for name, path in MODULES.items() for found in imports_in(path) if found.split(".")[1] == package}
    assert {name for name in importers if not name.startswith(f"pomdp_inverse.{package}")} == {"pomdp_inverse"}


def undocumented_names(name, path):
    """What a study or a command uses beyond its own package and the reference."""
    own = ".".join(name.split(".")[: 2 if ".cli" in name else 3])
    text, documented = path.read_text(), reference.documented()
    used = [dotted for dotted in imports_in(path) if not dotted.startswith(own + ".")]
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Attribute) and re.fullmatch(
            r"pi(\.[a-z_]+)?|activity|objectives|round_off", ast.unparse(node.value)
        ):
            used.append("pomdp_inverse." + ast.unparse(node).removeprefix("pi."))
    siblings = " ".join(other.read_text() for module, other in MODULES.items() if (module + ".").startswith(own + "."))
    attributes = {node.attr for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Attribute)}
    private = [
        a for a in attributes if re.match("_[a-z]", a) and not re.search(rf"(def |self\.|^    ){a}\b", siblings, re.M)
    ]
    return [dotted for dotted in used if dotted not in documented] + private + sorted(attributes & HIDDEN)


def hidden_attributes():
    """Those of a model and of a program that their docstrings do not offer."""
    program = pi.InverseProgram(pi.load("three_state"), "example")
    return {
        name
        for thing in (program, program.pomdp)
        for name in vars(thing)
        if not hasattr(type(thing), name) and not re.search(rf"\b{name}[:,]", type(thing).__doc__)
    }


HIDDEN = hidden_attributes()


@pytest.mark.parametrize("name", USERS)
def test_a_study_or_a_command_uses_only_documented_names(name):
    assert undocumented_names(name, USERS[name]) == []


def test_an_undocumented_name_is_found(tmp_path):
    (path := tmp_path / "study.py").write_text(
        "from pomdp_inverse import POMDP\nfrom pomdp_inverse.forward.search import Found\n"
        "pi.load, pi.workers.kill_tree, program._oracles, program.rival_rows\n"
    )
    found = undocumented_names("pomdp_inverse.studies.mine", path)
    assert {name.rpartition(".")[2] for name in found} == {"Found", "kill_tree", "_oracles", "rival_rows"}


@pytest.mark.parametrize("name", pi.objectives.BY_NAME)
def test_an_objective_is_known_by_name_only_in_its_own_file(name):
    home = Path(inspect.getfile(type(pi.objectives.BY_NAME[name])))
    spelling = re.compile(rf"(?<![\w-]){name}(?![\w-])" if "-" in name else rf"^{name}$|objective.{{0,3}}{name}")
    texts = [
        (path.name, node.value)
        for path in MODULES.values()
        for node in ast.walk(ast.parse(path.read_text()))
        if path != home and "plots" not in path.parts and isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    assert [found for found in texts if spelling.search(found[1])] == []


def test_nothing_asks_which_built_in_part_it_has():
    kinds = {type(objective) for objective in pi.objectives.BY_NAME.values()} | {pi.objectives.Penalized}
    kinds |= {*pi.blocks.BY_NAME.values(), *pi.rivals.BY_NAME.values()}
    asks = re.compile(
        rf"(isinstance\(|issubclass\(|type\(.*\) (is|in|==)).*\b({'|'.join(k.__name__ for k in kinds)})\b"
    )
    assert [path.name for path in MODULES.values() if asks.search(path.read_text())] == []


def test_only_the_command_line_names_its_flags():
    library = [path for path in MODULES.values() if "cli" not in path.relative_to(PACKAGE).parts]
    assert [path.name for path in library if re.search(r"""[\s"'`(]--[a-z]""", path.read_text())] == []
