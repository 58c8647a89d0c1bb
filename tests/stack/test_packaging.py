import shutil
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.stack.support import ROOT, run

PACKAGES = ("txcoord", "sagas", "coordinator_project")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """What `.dockerignore` lets into the image."""
    folder = tmp_path_factory.mktemp("source")
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        if line.startswith("!") and (path := ROOT / line[1:]).is_dir():
            shutil.copytree(path, folder / path.name, ignore=shutil.ignore_patterns("__pycache__"))
        elif line.startswith("!"):
            shutil.copy(path, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", source)
    [built] = source.glob("dist/*.whl")
    return built


def test_the_wheel_has_every_file_of_the_packages_and_the_licence(source, wheel):
    files = (path for name in PACKAGES for path in (source / name).rglob("*") if path.is_file())
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {str(path.relative_to(source)) for path in files} - names == set()
    assert {f"{name}/py.typed" for name in PACKAGES} <= names
    assert any(name.endswith("licenses/LICENSE") for name in names)


def test_the_installed_command_runs_the_demo_outside_the_checkout(wheel, new_shell):
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "-t", "site", wheel)
    story = run("site/bin/txcoord", "demo", env={"PYTHONPATH": str(Path("site").resolve())})
    assert story.rstrip().endswith("The node agrees with every line above.")


def test_every_package_that_the_product_needs_is_pinned():
    pins = map(Requirement, (ROOT / "requirements.txt").read_text().splitlines())
    pinned = {canonicalize_name(pin.name): next(iter(pin.specifier)).version for pin in pins}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = [Requirement(line) for line in project["dependencies"]]
    for requirement in needed:
        assert pinned[canonicalize_name(requirement.name)] in requirement.specifier
        for further in map(Requirement, metadata.requires(requirement.name) or []):
            extras = [{"extra": extra} for extra in ("", *requirement.extras)]
            applies = not further.marker or any(map(further.marker.evaluate, extras))
            if applies and further not in needed:
                needed.append(further)
