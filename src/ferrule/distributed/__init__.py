"""Collectives between the ranks of an MPI job. Without a launcher there is one rank, and MPI is never loaded.

    from ferrule import distributed as dist

    @fr.jit
    def step(params, batch):
        grads = dist.all_reduce(fr.grad(loss)(params, batch), "mean")
        ...

`collectives` has the public functions, written on the graph operations of `operations`. Those run the native
code of `driver` through a `channels.Channel`. `job` joins the job and ends it, `agreement` and `deadlocks`
name the ranks that disagree, and `slicing` cuts an einsum.

Importing this package makes a launched process take part in the job, so nothing else imports it unasked.
"""

from ferrule.distributed import job as _job
from ferrule.distributed.collectives import (
    all_gather,
    all_reduce,
    barrier,
    broadcast,
    reduce_scatter,
    shift,
    split,
)
from ferrule.distributed.groups import Group, alone, rank, size, world
from ferrule.distributed.slicing import Slicing, einsum, einsum_slices

__all__ = [
    "Group",
    "Slicing",
    "all_gather",
    "all_reduce",
    "alone",
    "barrier",
    "broadcast",
    "einsum",
    "einsum_slices",
    "rank",
    "reduce_scatter",
    "shift",
    "size",
    "split",
    "world",
]

_job.end_together()
