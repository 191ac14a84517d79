import ast
import inspect
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import pomdp_inverse as pi

PACKAGE = Path(__file__).parents[1] / "pomdp_inverse"
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
LAYERS = {
    "errors": 0,
    "display": 0,
    "activity": 0,
    "imports": 0,
    "stopping": 0,
    "process": 1,
    "workers": 1,
    "formats": 2,
    "solvers": 2,
    "forward": 3,
    "inverse": 4,
    "studies": 5,
    "learning": 5,
    "report": 6,
    "cli": 7,
}


def test_imports_point_one_way():
    upwards = []
    for path in PACKAGE.glob("*/**/*.py"):
        home = path.relative_to(PACKAGE).parts[0]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("pomdp_inverse."):
                other = node.module.split(".")[1]
                if other != home and LAYERS[other] >= LAYERS[home]:
                    upwards.append(f"{path.name} imports {node.module}")
    assert upwards == []


def imports_by_module():
    """Every import of the package's own modules, lazy ones and those for type checking included."""
    graph = {}
    for name, path in MODULES.items():
        graph[name] = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                submodules = {f"{node.module}.{alias.name}" for alias in node.names}
                graph[name] |= submodules & MODULES.keys()
                if not submodules <= MODULES.keys():
                    graph[name] |= {node.module} & MODULES.keys()
            elif isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names} & MODULES.keys()
    return graph


def test_there_is_no_import_cycle():
    graph = imports_by_module()
    assert "pomdp_inverse.inverse.model" in graph["pomdp_inverse.inverse.rival_rows"]
    TopologicalSorter(graph).prepare()  # which raises CycleError, with the cycle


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
