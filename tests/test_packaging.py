import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parent.parent


def test_the_wheel_contains_exactly_the_packages_with_py_typed(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    files = set(zipfile.ZipFile(wheel).namelist())
    shipped = {name.partition("/")[0] for name in files if ".dist-info/" not in name}
    sources = [*ROOT.glob("backends/tensorops_*"), *ROOT.glob("conformance/tensorops_*")]
    assert shipped == {"tensorops", *(path.name for path in sources)}
    assert {f"{package}/py.typed" for package in shipped} <= files
