"""The core runs without the extras, and each one that is missing says how to install it."""

import subprocess
import sys

SCRIPT = """
import sys
from importlib import import_module

import jaxlogreg as jl

assert not {"narwhals", "pandas", "sklearn", "matplotlib"} & set(sys.modules)
sys.modules.update(dict.fromkeys(["pandas", "sklearn", "matplotlib"]))
fit = jl.load("tests/fixtures/version_1.npz")
print(fit, fit.predict([[1.0]]))
for call in (fit.to_frame, *(lambda m=m: import_module(f"jaxlogreg.{m}") for m in ("plot", "sklearn"))):
    try:
        call()
    except ModuleNotFoundError as error:
        print(error)
"""


def test_without_the_extras(pytestconfig):
    command = [sys.executable, "-c", SCRIPT]
    output = subprocess.run(command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE, text=True, check=True)
    for expected in (
        "city[Oslo]",
        "['yes']",
        *(f'pip install ".[{x}]"' for x in ("pandas", "plot", "sklearn")),
    ):
        assert expected in output.stdout
