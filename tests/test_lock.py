"""The locked versions install without a compiler on every supported system."""

import re
import tomllib
from itertools import product

import pytest
from packaging.markers import Marker
from packaging.tags import compatible_tags, cpython_tags, mac_platforms
from packaging.utils import parse_wheel_filename

from support import ROOT

TEXT = (ROOT / "uv.lock").read_text(encoding="utf-8")
PACKAGES = tomllib.loads(TEXT)["package"]
PURE_PYTHON = {"simstudy", "semopy", "pylatexenc"}  # their sources need no compiler
SYSTEMS = {
    ("darwin", "x86_64"): [*mac_platforms((13, 0), "x86_64")],
    ("darwin", "arm64"): [*mac_platforms((13, 0), "arm64")],
    ("win32", "AMD64"): ["win_amd64"],
    ("linux", "x86_64"): ["manylinux2014_x86_64", "manylinux_2_28_x86_64"],
}


def installed(environment):
    """The locked packages that simstudy and its extras bring in."""
    found, wanted = {}, [{"name": "simstudy", "extra": ["dask"]}]
    while wanted:
        need = wanted.pop()
        if "marker" in need and not Marker(need["marker"]).evaluate(environment):
            continue
        named = [package for package in PACKAGES if package["name"] == need["name"]]
        [package] = [p for p in named if p["version"] == need.get("version", p["version"])]
        for extra in need.get("extra", []):
            wanted += package["optional-dependencies"][extra]
        if package["name"] not in found:
            found[package["name"]] = package
            wanted += package.get("dependencies", [])
    return found


def tags_of(package):
    names = (wheel["url"].rpartition("/")[2] for wheel in package.get("wheels", []))
    return {tag for name in names for tag in parse_wheel_filename(name)[3]}


@pytest.mark.parametrize(("system", "minor"), [*product(SYSTEMS, range(11, 15))], ids=str)
def test_every_compiled_package_has_a_wheel(system, minor):
    environment = {
        "sys_platform": system[0],
        "platform_machine": system[1],
        "python_version": f"3.{minor}",
        "python_full_version": f"3.{minor}.9",
    }
    usable = {
        *cpython_tags((3, minor), [f"cp3{minor}"], SYSTEMS[system]),
        *compatible_tags((3, minor), platforms=SYSTEMS[system]),
    }
    packages = installed(environment)
    assert {"numba", "llvmlite", "distributed"} <= packages.keys()
    assert {name for name, p in packages.items() if not tags_of(p) & usable} <= PURE_PYTHON


def test_packages_come_from_the_public_index():
    assert {*re.findall(r"\w+://([^/\"]*)", TEXT)} == {"pypi.org", "files.pythonhosted.org"}
