"""A quick share of the random kernels."""

import collections

from random_kernels import check


def test_no_verdict_is_contradicted_by_a_run():
    results = [check(seed, native=seed % 3 == 0) for seed in range(40)]
    tally = collections.Counter(verdict for verdict, _ in results)
    assert min(tally["proved"], tally["refuted"]) >= 12
    assert sum(compared for _, compared in results) >= 3
