"""Time each verb and its Python function at three sizes against baselines; print Markdown."""

import argparse
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.benchmarks.measuring import run_command
from tests.benchmarks.verbs.case import SIZES, time_in_python, use_empty_directories

VERBS = {
    "run": "sweeps:make_run_case",
    "dry-run": "sweeps:make_dry_run_case",
    "status": "sweeps:make_status_case",
    "report": "sweeps:make_report_case",
    "build": "datasets:make_build_case",
    "inspect": "datasets:make_inspect_case",
    "export": "datasets:make_export_case",
    "cull": "datasets:make_cull_case",
    "predict": "predictions:make_predict_case",
    "evaluate": "predictions:make_evaluate_case",
}


def parse_options():
    parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
    parser.add_argument("verbs", nargs="*", metavar="VERB", help=f"{', '.join(VERBS)}; default all")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--structures", type=Path, help="PDB and mmCIF files; `build` needs them")
    parser.add_argument("--model", default="sequence", help="for `predict`")
    parser.add_argument(
        "--clock",
        choices=["wall", "cpu"],
        default="wall",
        help="cpu suits a busy machine, but misses some of Ray's processes",
    )
    options = parser.parse_args()
    if unknown := set(options.verbs) - VERBS.keys():
        parser.error(f"{min(unknown)} is not one of {', '.join(VERBS)}")
    if options.structures:
        options.structures = options.structures.absolute()
    elif "build" in options.verbs:
        parser.error("`build` needs --structures DIRECTORY")
    elif not options.verbs:
        print("Skipping `build`, which needs --structures DIRECTORY", file=sys.stderr)
        options.verbs = [verb for verb in VERBS if verb != "build"]
    if Path(options.model).exists():
        options.model = Path(options.model).absolute()
    return options


def format_number(value):
    """Return two significant digits, or all integer digits of a larger number."""
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}" if value >= 0.001 else "0.001"


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def measure_command(arguments, cache, options):
    with use_empty_directories(options.temporary_directory, cache):
        usage = run_command(arguments)
    return f"{format_number(getattr(usage, options.clock))} s", f"{usage.memory / 1e6:,.0f} MB"


def time_verb(verb, options):
    # Inputs are built in the worker, so that commands start from a process with a small RSS.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        for size in sorted(set(options.sizes), key=SIZES.index):
            result = worker.submit(time_in_python, VERBS[verb], size, options).result()
            baselines = [
                f"{name}: {format_number(seconds)} s ({format_number(seconds / result.seconds)}×)"
                for name, seconds in result.baselines.items()
            ]
            print_row(
                f"`{result.arguments[0]}{' --dry-run' * (verb == 'dry-run')}`",
                result.description,
                *measure_command(result.arguments, result.cache, options),
                f"{format_number(result.seconds)} s",
                "; ".join(baselines),
            )


def main():
    options = parse_options()
    # Each timing gets an empty torsweep cache, but other libraries keep their caches.
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    for variable, name in (("MPLCONFIGDIR", "matplotlib"), ("HF_HOME", "huggingface")):
        os.environ.setdefault(variable, str(cache_home / name))
    print_row("verb", "input", "command", "peak memory", "function", "baseline")
    print_row("---", "---", "---:", "---:", "---:", "---")
    with tempfile.TemporaryDirectory() as directory:
        options.temporary_directory = Path(directory)
        for argument in ("--help", "schema"):  # Neither has an input.
            print_row(f"`{argument}`", "", *measure_command([argument], None, options), "", "")
        for verb in options.verbs or VERBS:
            time_verb(verb, options)


if __name__ == "__main__":
    main()
