"""`tensorops info`: the installed versions and backends, for bug reports."""

import platform
from importlib.metadata import PackageNotFoundError, version

import tensorops_cpu
from tensorops import __version__, available_backends, get_ops
from tensorops.cli.table import print_table


def run() -> int:
    """Print versions, backends and devices. The status is 1 if a backend fails to load."""
    print(f"tensorops {__version__}, Python {platform.python_version()}, {platform.platform()}")
    print(", ".join(f"{name} {_get_version(name)}" for name in ("array-api-compat", "numba")))
    print(f"fused kernels: {tensorops_cpu.get_status()}\n")
    rows, status = [("backend", "version", "index dtype", "devices")], 0
    installed = available_backends()
    for name in dict.fromkeys(["numpy", "torch", "jax", *installed]):
        try:
            ops = get_ops(name)
            devices = ", ".join(map(str, ops.kernels.devices()))
            rows.append((name, _get_version(name), ops.dtype_name(ops.index_dtype), devices))
        except Exception as error:
            rows.append((name, _get_version(name), "-", str(error)))
            status |= name in installed
    print_table(rows)
    return status


def _get_version(distribution: str) -> str:
    try:
        return version(distribution)
    except PackageNotFoundError:
        return "-"
