"""The command `tensorops conformance`."""

import argparse
import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from difflib import get_close_matches
from fnmatch import filter as matching
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from tensorops import __version__, available_backends
from tensorops.ops import FAMILIES, OP_NAMES

from .checks import DEFAULT_DRAWS, MODE_NAMES, THOROUGH_FACTOR, Settings
from .report import print_report


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tensorops conformance",
        description="Test backends against the tensorops contract. Exits with 1 if one fails.",
    )
    add = parser.add_argument
    add("backends", nargs="*", metavar="BACKEND", help="by default, all that are installed")
    add("--device", metavar="D", help="the device to put tensors on, such as cuda:0")
    add(
        "-k",
        dest="patterns",
        action="append",
        metavar="OP",
        help="test only this op, family of ops, or pattern such as 'arg*' (repeatable)",
    )
    add("--json", type=Path, metavar="FILE", help="also write the results to FILE")
    add("--thorough", action="store_true", help=f"draw {THOROUGH_FACTOR} times as many calls")
    add(
        "--mode",
        dest="modes",
        action="append",
        choices=MODE_NAMES,
        metavar="MODE",
        help=f"test only in this mode (repeatable): {', '.join(MODE_NAMES)}",
    )
    add(
        "--draws",
        type=int,
        metavar="N",
        help=f"eager calls to draw per op (default {DEFAULT_DRAWS}, or {DEFAULT_DRAWS // 4} for "
        "a backend with a compiler); other modes use a fraction of it",
    )
    add("--seed", type=int, default=0, metavar="N", help="the seed for drawing calls (default 0)")
    add("--jobs", type=int, default=1, metavar="N", help="test in N processes (default 1)")
    return parser


def _select_ops(parser: argparse.ArgumentParser, patterns: Sequence[str]) -> list[str]:
    chosen: set[str] = set()
    for pattern in patterns:
        found = FAMILIES.get(pattern) or matching(OP_NAMES, pattern)
        if not found:
            matches = get_close_matches(pattern, OP_NAMES, 1)
            close = "".join(f"; did you mean {op}?" for op in matches)
            parser.error(f"-k {pattern} matches no op or family ({', '.join(FAMILIES)}){close}")
        chosen.update(found)
    return [op for op in OP_NAMES if op in chosen]


def _select_backends(parser: argparse.ArgumentParser, names: Sequence[str]) -> list[str]:
    known = sorted({*available_backends(), *entry_points(group="tensorops.backends").names})
    for name in names:
        if name not in known:
            parser.error(f"there is no backend {name!r}; the known ones are {', '.join(known)}")
    return list(dict.fromkeys(names)) or available_backends()


def main(argv: Sequence[str] | None = None) -> int:
    """Run the suite. Return 0 if every backend passes and 1 if not; bad arguments exit with 2."""
    parser = _build_parser()
    args = parser.parse_intermixed_args(argv)
    names, ops = _select_backends(parser, args.backends), _select_ops(parser, args.patterns or "*")
    if args.draws is not None and args.draws < 1:
        parser.error(f"--draws must be at least 1, got {args.draws}")
    if args.jobs < 1:
        parser.error(f"--jobs must be at least 1, got {args.jobs}")
    if args.json and (args.json.is_dir() or not os.access(args.json.parent, os.W_OK)):
        parser.error(f"--json: cannot write {args.json}")
    if not (find_spec("pytest") and find_spec("hypothesis")):
        parser.error("pytest and Hypothesis are required: pip install 'tensorops[test]'")
    from .runner import run_jobs  # which needs pytest

    modes = tuple(mode for mode in MODE_NAMES if mode in (args.modes or MODE_NAMES))
    settings = Settings(args.draws, args.thorough, args.seed, modes, args.device)
    results = {name: run_jobs(name, ops, settings, args.jobs) for name in names}
    print_report(results, ops)
    ok = all(each.ok for each in results.values())
    if args.json:
        backends = {name: {"ok": each.ok, **asdict(each)} for name, each in results.items()}
        data = {"ok": ok, "version": __version__, "settings": asdict(settings)}
        args.json.write_text(json.dumps({**data, "backends": backends}, indent=2) + "\n")
    return 0 if ok else 1
