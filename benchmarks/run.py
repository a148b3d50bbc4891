"""Time Ferrule beside NumPy, PyTorch and JAX on the same programs, and check every answer.

    python benchmarks/run.py [NAME_OR_GROUP ...] [--runners ferrule,jax,torch] [--device cuda] [--json FILE]
    python benchmarks/run.py --chart docs/benchmark.svg [--results FILE ...]

Each runner has a process of its own and an empty compile cache. Inputs are fresh on each run and
already on the device. A figure is the median call, except in the group `changing`, where it is the
whole pass over 40 shapes, compilation included. `first` is the first call. Answers are held against
PyTorch in double precision. Needs the `bench` extra.

`--chart` draws this run. With `--results` it runs nothing, and draws the median of runs that `--json` saved.
"""

import argparse
import json
import secrets
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from chart import draw
from isolation import hand_back, spawn
from report import report
from runners import RUNNERS
from timing import measure_all, reference
from workloads import Workload


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("only", nargs="*", help="workloads or groups; all by default")
    parser.add_argument("--runners", default=list(RUNNERS), type=lambda names: names.split(","))
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--workloads", type=Path, default=Path(__file__).with_name("workloads.py"))
    parser.add_argument("--json", type=Path)
    parser.add_argument("--chart", type=Path, help="an .svg or .png file")
    parser.add_argument("--results", type=Path, nargs="+", help="files that --json wrote, for --chart")
    for hidden, kind in (("--child", str), ("--seed", int), ("--out", Path)):
        parser.add_argument(hidden, type=kind, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.results and not options.chart:
        parser.error("--results needs --chart")
    for name in sorted(set(options.runners) - RUNNERS.keys()):
        parser.error(f"there is no runner {name!r}; choose from {', '.join(RUNNERS)}")
    return options


def read_workloads(path: Path) -> dict[str, Workload]:
    """Imported by path, because by name another folder's workloads.py would resolve to this folder's."""
    spec = spec_from_file_location("chosen_workloads", path)
    if spec is None or spec.loader is None or not path.is_file():
        sys.exit(f"{path} is not a Python file")
    sys.path.append(str(path.parent))
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return dict(module.WORKLOADS)


def select(works: dict[str, Workload], only: list[str]) -> dict[str, Workload]:
    known = dict.fromkeys([*(work.group for work in works.values()), *works])
    for name in sorted(only - known.keys()):
        sys.exit(f"there is no workload or group {name!r}; choose from {', '.join(known)}")
    return {key: work for key, work in works.items() if not only or key in only or work.group in only}


def compare(works: dict[str, Workload], options: argparse.Namespace) -> None:
    seed = ("--seed", str(secrets.randbits(32)))
    references = spawn("reference", *seed) or sys.exit("PyTorch gave no answers to check against")
    results = {name: spawn(name, *seed) or {} for name in options.runners}
    rows = report(works, results, references)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    if options.chart:
        draw([rows], options.chart)


def main() -> None:
    options = parse_arguments()
    works = select(read_workloads(options.workloads), options.only)
    if options.results:
        draw([json.loads(path.read_text()) for path in options.results], options.chart)
    elif options.child is None:
        compare(works, options)
    elif options.child == "reference":
        answers = {key: reference(work, options.seed, options.device) for key, work in works.items()}
        hand_back(answers, options.out)
    else:
        hand_back(measure_all(options.child, works, options.seed, options.device), options.out)


if __name__ == "__main__":
    main()
