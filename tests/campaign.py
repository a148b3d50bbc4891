"""Run the tests of random programs on many seeds, one program a seed, without pytest's costs.

    python tests/campaign.py START STOP [--minutes N]

Each failure is printed with its seed, which START and STOP can run again. A crash or a hang counts as one.
"""

import argparse
import faulthandler
import multiprocessing
import os
import sys
import time
import traceback
import warnings
from collections import Counter

import pytest
import test_random_programs as tests

#: They take turns by seed.
CHECKS = [
    tests.test_a_sequence_of_calls,
    tests.test_all_agree,
    tests.test_a_sequence_of_calls,
    tests.test_derivatives_agree,
    tests.test_a_sequence_of_calls,
    tests.test_vmap_agrees_with_a_loop,
    tests.test_a_sequence_of_calls,
]
MAX_SECONDS = 300


def check_of(seed):
    return CHECKS[seed % len(CHECKS)]


def work(seeds, deadline, verdicts):
    warnings.simplefilter("ignore")
    faulthandler.enable()
    for seed in seeds:
        if time.time() > deadline:
            break
        faulthandler.dump_traceback_later(MAX_SECONDS, exit=True)
        try:
            check_of(seed)(seed)
        except (Exception, pytest.fail.Exception):
            verdicts.send(traceback.format_exc())
        else:
            verdicts.send(None)


def failures(seeds, deadline):
    """For each seed in turn, what went wrong or None. A worker that dies is replaced."""
    while seeds and time.time() < deadline:
        verdicts, sender = multiprocessing.Pipe(duplex=False)
        worker = multiprocessing.Process(target=work, args=(seeds, deadline, sender), daemon=True)
        worker.start()
        sender.close()
        try:
            while True:
                yield verdicts.recv()
                seeds = seeds[1:]
        except EOFError:
            worker.join()
        if worker.exitcode:
            yield f"the process ended with status {worker.exitcode}"
            seeds = seeds[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("start", type=int)
    parser.add_argument("stop", type=int)
    parser.add_argument(
        "--minutes", type=float, default=float("inf"), help="start no program after this long"
    )
    options = parser.parse_args()
    os.environ["FERRULE_CACHE_MB"] = "0"
    seeds, ran, failed = range(options.start, options.stop), Counter(), []
    for seed, failure in zip(seeds, failures(seeds, time.time() + 60 * options.minutes), strict=False):
        ran[check_of(seed).__name__] += 1
        if failure:
            failed.append(seed)
            print(f"FAILED seed {seed}, {check_of(seed).__name__}\n{failure}", flush=True)
        if ran.total() % 100 == 0:
            print(f"{ran.total()} programs so far", flush=True)
    print(f"{ran.total()} programs ran: {dict(ran)}. Failed: {failed}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
