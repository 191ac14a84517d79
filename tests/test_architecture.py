import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "pomdp_inverse"
LAYERS = {
    "errors": 0,
    "display": 0,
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
