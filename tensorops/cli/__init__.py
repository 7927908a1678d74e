"""The `tensorops` command."""

import argparse
import sys
from collections.abc import Sequence

from tensorops import __version__
from tensorops.cli import demo, info


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand and return its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if arguments[:1] == ["conformance"]:  # it has a parser of its own
        from tensorops_conformance.cli import main as conformance

        return conformance(arguments[1:])
    parser = argparse.ArgumentParser(
        prog="tensorops", description="Tensor code written once, for NumPy, PyTorch and JAX."
    )
    parser.add_argument("--version", action="version", version=f"tensorops {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="run one masked model on NumPy, PyTorch and JAX")
    commands.add_parser("info", help="print versions, backends and devices")
    commands.add_parser("conformance", help="check backends against the contract")
    return {"demo": demo.run, "info": info.run}[parser.parse_args(arguments).command]()
