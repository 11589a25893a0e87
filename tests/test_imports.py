"""The layers of the package, as docs/architecture.md lists them."""

import ast
import subprocess
import sys
from collections import Counter

from tests.helpers import ROOT

LAYERS = ["video", "datasets", "model", "scoring", "training", "runs", "results"]
LAYERS += ["watching", "auc_table", "throughput", "commands", "cli"]
PACKAGE = ROOT / "htsnet_jax"


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def rank(name):
    return LAYERS.index(name) if name in LAYERS else -1


def test_imports_point_to_earlier_layers_only():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("__*__.py")):
        for name in imports_of(path):
            if name.startswith("htsnet_jax."):
                own = path.relative_to(PACKAGE).parts[0]
                assert rank(name.split(".")[1]) <= rank(own), f"{path} imports {name}"


def test_the_docs_list_the_layers_in_this_order():
    text = (ROOT / "docs/architecture.md").read_text("utf-8")
    places = [text.index(f"| `{layer}/`") for layer in LAYERS]
    assert places == sorted(places)


def test_jraph_and_orbax_are_each_used_in_one_module():
    for library, module in (("jraph", "graphs.py"), ("orbax", "checkpoints.py")):
        users = [p for p in PACKAGE.rglob("*.py") if any(library in n for n in imports_of(p))]
        assert [path.name for path in users] == [module]


def test_reading_data_needs_no_jax():
    paths = [path for layer in LAYERS[:2] for path in (PACKAGE / layer).rglob("[a-z]*.py")]
    names = ", ".join(".".join(path.relative_to(ROOT).with_suffix("").parts) for path in paths)
    code = f"import sys, {names}; sys.exit('jax' in sys.modules or 'av' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_the_tests_mirror_the_package_and_import_no_other_test():
    folders = {path.parent.name for path in (ROOT / "tests").glob("*/test_*.py")}
    assert folders == set(LAYERS)
    for path in (ROOT / "tests").rglob("*.py"):
        assert not [name for name in imports_of(path) if ".test_" in name], path


def test_no_two_classes_share_a_name():
    trees = [ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")]
    names = Counter(n.name for tree in trees for n in tree.body if isinstance(n, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
