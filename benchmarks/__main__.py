"""Run the benchmarks and print each case, then a table of the groups."""

import argparse
import importlib
import pkgutil
from importlib.metadata import version
from pathlib import Path

import benchmarks
from benchmarks import report
from benchmarks.harness import measure
from benchmarks.sweep.run import run_sweep

LIBRARIES = "numpy torch jax numba array-api-compat autoray eagerpy marray bottleneck"
SUPPORT = ("__main__", "harness", "inputs", "masked_peers", "report")


def main() -> None:
    """Run the modules named on the command line, or all."""
    modules = [m.name for m in pkgutil.iter_modules(benchmarks.__path__) if m.name not in SUPPORT]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", metavar="MODULE", help=", ".join(modules))
    parser.add_argument(
        "-k",
        default="",
        help="only the groups whose title contains this text; in the sweep, only the cases that "
        "have all these words, as in 'reduction torch large'",
    )
    parser.add_argument("--chart", type=Path, help="save a chart of the ratios")
    sweep = parser.add_argument_group("sweep")
    sweep.add_argument("--seed", type=int, default=0, help="draws other shapes, values and cases")
    sweep.add_argument("--draws", type=int, default=1, help="cases per op and backend (default 1)")
    sweep.add_argument("--rounds", type=int, default=5, help="timed rounds per case (default 5)")
    sweep.add_argument("--device", help="the device of PyTorch's and JAX's inputs, such as cuda:0")
    options = parser.parse_args()
    if options.seed < 0 or min(options.draws, options.rounds) < 1:
        parser.error("--seed must be at least 0, and --draws and --rounds at least 1")
    selected = options.modules or (["sweep"] if options.device else modules)
    if options.device and selected != ["sweep"]:
        parser.error("--device applies only to the module sweep")
    print(", ".join(f"{name} {version(name)}" for name in LIBRARIES.split()))
    measured = []
    for name in selected:
        module = importlib.import_module(f"benchmarks.{name}")
        for group in getattr(module, "GROUPS", []):
            if options.k not in group.title:
                continue
            print(f"\n{group.title}")
            results = []
            for case in group.cases():
                results.append(measure(case, group.above_floor))
                print(report.format_line(results[-1]), flush=True)
            measured.append((group, results))
        if hasattr(module, "report") and not options.k:  # figures that are not ratios to a peer
            module.report()
    if measured:
        print(f"\n{report.format_table(measured)}")
    failure_count = 0
    if "sweep" in selected:
        groups, failure_count = run_sweep(
            options.seed, options.draws, options.k.split(), options.rounds, options.device
        )
        measured += groups
    if not measured and options.k and not failure_count:
        parser.error(f"no case matches -k {options.k!r}")
    if options.chart:
        report.save_chart(measured, options.chart)
    if failure_count:
        raise SystemExit(f"{failure_count} cases of the sweep failed")


if __name__ == "__main__":
    main()
