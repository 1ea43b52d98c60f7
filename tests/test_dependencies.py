"""pyproject.toml declares what the code imports, and nothing else."""

import ast
import re
import sys
import tomllib
from functools import cache
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCE = ("shared", "server", "clients", "simulations")
NEEDED_WITHOUT_AN_IMPORT = {
    "sentencepiece": "transformers reads some models' tokenizers with it",
    "sniffio": "without it, httpx searches for it several times in each request",
}


def canonical(requirement):
    return re.sub(r"[_.]", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def declared(*, with_dev):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        names for extra, names in project["optional-dependencies"].items() if with_dev or extra != "dev"
    ]
    return {canonical(name) for names in [project["dependencies"], *extras] for name in names}


def modules_imported_by(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


@cache
def installed():
    return packages_distributions()


def imports(*folders):
    """Each outside module that the folders import, with the distributions that could give it."""
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.py")]
    own = {path.stem for folder in (*SOURCE, "tests") for path in (ROOT / folder).iterdir()}
    modules = {module for file in files for module in modules_imported_by(file)}
    return {
        module: set(map(canonical, installed().get(module, [module])))
        for module in modules - own - sys.stdlib_module_names
    }


def undeclared(found, allowed):
    return {module for module, distributions in found.items() if not distributions & allowed}


def test_the_source_imports_only_what_is_declared():
    assert undeclared(imports(*SOURCE), declared(with_dev=False)) == set()


def test_the_tests_import_only_what_is_declared():
    assert undeclared(imports("tests", ".ci"), declared(with_dev=True)) == set()


def test_every_declared_dependency_is_imported():
    imported = set().union(*imports(*SOURCE).values())
    assert declared(with_dev=False) - imported - set(NEEDED_WITHOUT_AN_IMPORT) == set()


def test_every_declared_dependency_is_pinned():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    assert declared(with_dev=True) - {canonical(line) for line in lines if "==" in line} == set()


def test_the_floors_are_those_that_the_generated_code_insists_on():
    project, wire = (ROOT / "pyproject.toml").read_text(), ROOT / "shared/hashfed/wire"
    grpcio = re.search(r"GRPC_GENERATED_VERSION = '(.*)'", (wire / "broker_pb2_grpc.py").read_text())[1]
    protobuf = re.search(r"Protobuf Python Version: (.*)", (wire / "broker_pb2.py").read_text())[1]
    assert f'"grpcio>={grpcio}"' in project and f'"protobuf>={protobuf},' in project


def test_no_party_imports_a_module_that_only_unix_has():
    files = [file for folder in ("shared", "server", "clients") for file in (ROOT / folder).rglob("*.py")]
    modules = {module for file in files for module in modules_imported_by(file)}
    assert modules & {"fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"} == set()
