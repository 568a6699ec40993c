"""Imports point down the package's layout, and the zoo uses nnkit as anyone else would."""

import ast
import importlib
import importlib.util
import re
from collections import namedtuple
from pathlib import Path
from types import ModuleType

import pytest

from docs import reference

ROOT = Path(__file__).parents[1]
LAYOUT = [
    ["zoo"],
    ["nnkit", "nnkit.utils"],
    ["nnkit.training"],
    ["nnkit.attention"],
    ["nnkit.recurrent"],
    ["nnkit.layers", "nnkit.losses", "nnkit.optim"],
    ["nnkit.compiler"],
    ["nnkit.tensor"],
]
DEPTHS = {part: depth for depth, row in enumerate(LAYOUT) for part in row}
NEVER_IMPORTED = {"benchmarks", "docs", "tests", "jax", "keras", "optax", "torch"}
PUBLIC_MODULES = {importlib.import_module(name): name for name in reference.MODULES}


def sources(folder):
    """The nodes of each file, by its path from the root."""
    paths = sorted((ROOT / folder).rglob("*.py"))
    return {path.relative_to(ROOT): nodes_of(path.read_text("utf-8")) for path in paths}


def nodes_of(source):
    return list(ast.walk(ast.parse(source)))


def imports(path, nodes):
    """The line, full name and local name of each import, also in functions and for types alone."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from ((node.lineno, x.name, x.asname or x.name) for x in node.names)
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            home = importlib.util.resolve_name(relative, ".".join(path.parent.parts))
            yield from ((node.lineno, f"{home}.{x.name}", x.asname or x.name) for x in node.names)


def depth_of(parts):
    """The row of the layout that a module is in, or None."""
    return DEPTHS.get(".".join(parts[:2]), DEPTHS.get(parts[0]))


def upward_imports(path, nodes):
    own = depth_of(path.with_suffix("").parts)
    for line, name, _ in imports(path, nodes):
        parts = name.split(".")
        if parts[0] in NEVER_IMPORTED or depth_of(parts) in range(own):
            yield f"{path}:{line}: {name}"


def is_public(name):
    """Whether a dotted name leads from nnkit to a module of the reference, or to a name in one."""
    module, parts = importlib.import_module("nnkit"), name.split(".")[1:]
    for part in parts:
        if not isinstance(found := getattr(module, part, None), ModuleType):
            listed = module in PUBLIC_MODULES and reference.public_names(PUBLIC_MODULES[module])
            return part == "__version__" or part in (listed or ())
        module = found
    return module in PUBLIC_MODULES


def private_names(path, nodes):
    found = [entry for entry in imports(path, nodes) if entry[1].split(".")[0] == "nnkit"]
    full_names = {"nnkit": "nnkit"} | {local: name for _, name, local in found}
    used = {(line, name) for line, name, _ in found}
    inner = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and node not in inner:
            first, _, rest = re.match(r"[\w.]*", ast.unparse(node))[0].partition(".")
            if first in full_names and rest:
                used.add((node.lineno, f"{full_names[first]}.{rest}"))
    return [f"{path}:{line}: {name}" for line, name in sorted(used) if not is_public(name)]


def private_attributes(path, nodes):
    """Those with one underscore that the file neither defines nor sets on `self`."""
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    stored = [node for node in attributes if isinstance(node.ctx, ast.Store)]
    own = {node.attr for node in stored if ast.unparse(node.value) == "self"}
    own |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {node.id for node in nodes if isinstance(node, ast.Name)}
    own |= set(dir(namedtuple("Any", [])))
    private = [node for node in attributes if node.attr[0] == "_" and node.attr[-1] != "_"]
    return [f"{path}:{node.lineno}: {node.attr}" for node in private if node.attr not in own]


def test_every_part_of_the_package_has_its_place():
    parts = {path.relative_to(ROOT / "nnkit").parts[0] for path in (ROOT / "nnkit").rglob("*.py")}
    assert {f"nnkit.{Path(part).stem}" for part in parts - {"__init__.py"}} <= DEPTHS.keys()


def test_imports_point_down():
    assert [x for file in sources("nnkit").items() for x in upward_imports(*file)] == []


def test_the_zoo_uses_public_names_only():
    checks = upward_imports, private_names, private_attributes
    assert [x for file in sources("zoo").items() for check in checks for x in check(*file)] == []


@pytest.mark.parametrize(
    ("path", "source", "breaks"),
    [
        ("nnkit/layers/dense.py", "from ..tensor.core import Tensor", False),
        ("nnkit/layers/dense.py", "from .. import optim, tensor as ops", False),
        ("nnkit/layers/dense.py", "from .. import recurrent", True),
        ("nnkit/layers/dense.py", "from .. import Model", True),
        ("nnkit/layers/spatial/base.py", "from ...training.model import Model", True),
        ("nnkit/tensor/__init__.py", "def f():\n    from ..compiler import jit", True),
        ("nnkit/recurrent/rnn.py", "if TYPE_CHECKING:\n    import nnkit.attention", True),
        ("nnkit/training/model.py", "import nnkit as nk", True),
        ("nnkit/utils.py", "import zoo.data", True),
        ("nnkit/utils.py", "import torch", True),
    ],
)
def test_an_upward_import_is_found(path, source, breaks):
    assert any(upward_imports(Path(path), nodes_of(source))) == breaks


@pytest.mark.parametrize(
    ("source", "breaks"),
    [
        ("import nnkit as nk\nnk.optim.schedules.CosineDecay, nk.Tensor.numpy", False),
        ("from nnkit.training import saving\nsaving.read_extra", False),
        ("class A:\n    def f(self):\n        self._n = self._n + 1", False),
        ("import nnkit as nk\nnk.random.normal(3).item()", False),
        ("from nnkit.tensor import nest", True),
        ("from nnkit.layers.checks import one_shape", True),
        ("from nnkit import layers\nlayers.checks.one_shape(1)", True),
        ("import nnkit as nk\nnk.random.cast", True),
        ("import nnkit.layers\nnnkit.tensor.core", True),
        ("model._compiled_objective", True),
        ("model._placed_on = 'cpu'", True),
    ],
)
def test_a_private_name_is_found(source, breaks):
    file = Path("zoo/script.py"), nodes_of(source)
    assert bool(private_names(*file) + private_attributes(*file)) == breaks
