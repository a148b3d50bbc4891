"""Seeded random kernels, and the three ways in which they can show a verdict to be wrong.

Run this file with a first and a last seed for a longer search than the tests make.
"""

import collections
import linecache
import random
import sys
import time
import warnings

import numpy as np

import ferrule as fr
from ferrule import kernels as k
from ferrule.errors import KernelError

PROVED, REFUTED = k.Verdict.PROVED, k.Verdict.REFUTED


class Writer:
    """Accesses mostly follow a discipline that barriers make safe, and slip from it now and then."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.workgroup = rng.choice([(4,), (8,), (8,), (6,), (4, 2), (32,), (40,), (64,)])
        self.size = int(np.prod(self.workgroup))
        self.slips = rng.choice([0, 0, 0.1, 0.3, 0.5])
        self.lines, self.names = [], 0
        #: A uniform counter of each open loop.
        self.counters = []

    def slip(self):
        return self.rng.random() < self.slips

    def pick(self, *choices):
        return self.rng.choice(choices).format(W=self.size, k=self.uniform(), d=self.rng.randint(1, 3))

    def uniform(self):
        return self.rng.choice([*self.counters * 2, "1", "2", "n", "b", "c[0]"])

    def other(self):
        """Some invocation's number."""
        if self.slip() and self.slip():
            return self.pick("t + {d}", "t - 1", "t * 2", "c[t]", "t + {k}", "t ^ {d}", "a")
        return self.pick(
            "(t + {d}) % {W}", "{W} - 1 - t", "t // 2", "0", "(t ^ {d}) % {W}", "(t + {k}) % {W}", "t & {d}",
            "min(t + {d}, {W} - 1)", "a % {W}", "(t << ({k} & 1)) % {W}",
        )  # fmt: skip

    def own(self):
        return self.other() if self.slip() else self.pick("t", "t", "t", "{W} - 1 - ({W} - 1 - t)")

    def place(self):
        if not self.slip():
            return "i"
        return self.pick(
            "t", "b", "i // 2", "i + {d}", "i * {k}", "fr.uint8(i * 64)", "i ^ 1", "i * (1 << 62)", "c[i]"
        )

    def value(self):
        return self.pick(
            "a + t", "a * 3 + {k}", "a ^ i", "c[i]", "u", "a // {d} - i", "c[t] if t < len(c) else {d}"
        )

    def condition(self, divergent):
        if divergent:
            return self.pick(
                "t < {d}", "t % 2 == 0", "t == {k}", "a > {d}", "i < len(g)", "c[t] > 1", "t < {W}"
            )
        return self.pick("{k} > 1", "{k} % 2 == 0", "u < {d}", "b == 0")

    def add(self, depth, *lines):
        self.lines += ["    " * depth + line for line in lines]

    def barrier(self, depth):
        self.add(depth, "pass" if self.slip() else "k.barrier()")

    def block(self, depth, together):
        for _ in range(self.rng.randint(1, 4 if depth == 1 else 2)):
            self.statement(depth, together)

    def statement(self, depth, together):
        kinds = ["plain", "plain", *["exchange", "exchange", "lanes"] * (together or self.slip())]
        kinds += ["branch", "loop", "loop"] * (depth < 4) + ["leave"] * (depth > 1)
        getattr(self, self.rng.choice(kinds))(depth, together)

    def plain(self, depth, together):
        own, place, value = self.own(), self.place(), self.value()
        changes = [f"a = {value}", f"s[{own}] = {value}", f"a += s[{own}]", f"g[{place}] += {value}"]
        changes += [
            f"k.atomic_add(h, {self.pick('0', 't % 3')}, {value})",
            f"p[a % 3] += {value}",
            "a += p[1]",
        ]
        changes += [f"u += {self.uniform()}"] * (together or self.slip()) + ["a += h[0]"] * self.slip()
        self.add(depth, self.rng.choice(changes))

    def exchange(self, depth, together):
        self.add(depth, f"s[{self.own()}] = {self.value()}")
        self.barrier(depth)
        self.add(depth, f"a += s[{self.other()}]")
        self.barrier(depth)

    def lanes(self, depth, together):
        operations = (
            "k.subgroup_add(a)",
            "k.subgroup_scan(a)",
            "k.subgroup_shuffle(a, t + {d})",
            "k.subgroup_ballot(a > 2)",
        )
        self.add(depth, "a += " + self.pick(*operations))

    def branch(self, depth, together):
        divergent = self.rng.random() < 0.5
        self.add(depth, f"if {self.condition(divergent)}:")
        self.block(depth + 1, together and not divergent)
        if self.rng.random() < 0.3:
            self.add(depth, "else:")
            self.block(depth + 1, together and not divergent)

    def leave(self, depth, together):
        divergent = self.slip() or (not together and self.parted)
        word = self.rng.choice(
            ["return"] * (not divergent or self.slip()) + ["break", "continue"] * self.loops or ["pass"]
        )
        self.add(depth, f"if {self.condition(divergent)}:", f"    {word}")

    loops, parted = 0, False

    def loop(self, depth, together):
        self.names += 1
        name, kind = (
            f"j{self.names}",
            self.rng.choice(["counted", "counted", "strided", "halving", "doubling"]),
        )
        if kind == "counted":
            self.add(
                depth,
                f"for {name} in range({self.pick('{d}', 'n', 'c[0]', '{d}, 0, -1', 'min(len(c), 3)')}):",
            )
        elif kind == "strided":
            self.add(
                depth,
                f"for {name} in range({self.pick('t, {W} + {d}, {W}', 't, n, {d}', 'c[t]', 't, n * 9, {W}')}):",
            )
        elif kind == "halving":
            self.add(
                depth,
                f"{name} = {self.pick('8', 'n', 'len(c) % 8')}",
                f"while {name} > 0:",
                f"    {name} //= 2",
            )
        else:
            self.add(
                depth, f"{name} = 1", f"while {name} < {self.pick('4', 'min(n, 99)')}:", f"    {name} *= 2"
            )
        outer = (self.counters, self.loops, self.parted)
        self.counters, self.loops = self.counters + [name] * (kind != "strided"), 1
        self.parted = not together or kind == "strided"
        self.block(depth + 1, not self.parted)
        self.counters, self.loops, self.parted = outer

    def source(self):
        self.add(1, f"s = k.shared(fr.int64, {self.size})", "p = k.private(fr.int64, 3)", "b = k.group_id(0)")
        self.add(1, f"t = k.local_id(0) + k.local_id(1) * {self.workgroup[0]}", f"i = b * {self.size} + t")
        self.add(1, "a = t * 0", "u = b * 0", "s[t] = i")
        self.exchange(1, True)
        self.loop(1, True)
        self.block(1, True)
        self.add(1, f"g[{self.place()}] += a + u")
        parameters = "c: k.In[fr.int64], g: k.InOut[fr.int64], h: k.InOut[fr.int64], n: fr.int64"
        return "\n".join(
            [f"@k.kernel(workgroup={self.workgroup})", f"def sample({parameters}):", *self.lines, ""]
        )


def kernel_from(source, name="sample", **names):
    """As a notebook does it: the source is in `linecache`, and in no file."""
    file = f"<cell {hash(source)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    scope = {"k": k, "fr": fr, "np": np, "__name__": "cell", **names}
    exec(compile(source, file, "exec"), scope)
    return scope[name]


def outcome(run, arguments, groups):
    """The buffers afterwards, or the error."""
    c, g, h, n = arguments
    g, h = g.copy(), h.copy()
    try:
        run(c, g, h, n, groups=groups)
    except (KernelError, IndexError) as error:
        return error
    return g.tolist(), h.tolist()


def check(seed, *, native):
    """Gives `proved`, `refuted` or `unknown`, for races and barriers together, and whether the CPU was compared."""
    writer = Writer(seed)
    source = writer.source()
    kernel, rng = kernel_from(source), np.random.default_rng(seed)
    report = k.verify(kernel)
    assert all(fault.witness or fault.code in ("V010", "V055", "V208") for fault in report.errors), (
        report.errors,
        source,
    )
    for claim in (report.races, report.barriers, report.bounds):
        assert claim is not REFUTED or any(fault.witness for fault in report.errors), source
    for witness in {id(f.witness): f.witness for f in report.errors if f.witness}.values():
        try:
            kernel.replay(witness)
        except (KernelError, IndexError) as error:
            assert getattr(error, "code", "V202") == witness.code, source
        else:
            raise AssertionError(f"{witness} doesn't replay in\n{source}")
    compared = False
    for groups, n in ((1, 2), (2, 3), (3, int(rng.integers(0, 6))))[: 1 if report.errors else 3]:
        count = groups * writer.size + int(rng.choice([0, 0, 300, -1]))
        arguments = (rng.integers(0, 4, max(count, 1)), rng.integers(0, 9, count), np.zeros(3, np.int64), n)
        seen = outcome(kernel.interpret, arguments, groups)
        code = getattr(seen, "code", None)
        assert not (code in ("V116", "V200", "V201") and report.races is PROVED), (seen, source)
        assert not (code in ("V010", "V208") and report.barriers is PROVED), (seen, source)
        if isinstance(seen, IndexError) and report.bounds is not REFUTED:
            assert seen.site.line in {fault.line for fault in report.reasons.get("bounds", [])}, (
                seen,
                source,
            )
        if native and not report.errors and code is None:
            with warnings.catch_warnings(action="ignore", category=k.KernelWarning):
                got, compared = outcome(kernel.launch, arguments, groups), True
            assert isinstance(got, IndexError) if isinstance(seen, IndexError) else got == seen, (
                got,
                seen,
                source,
            )
    claims = (report.races, report.barriers)
    return "refuted" if REFUTED in claims else "proved" if claims == (PROVED, PROVED) else "unknown", compared


if __name__ == "__main__":
    first, last, every = (*map(int, sys.argv[1:]), 1)[:3]
    tally = collections.Counter()
    for seed in range(first, last):
        start = time.process_time()
        try:
            verdict, compared = check(seed, native=seed % every == 0)
        except Exception as failure:
            print(f"seed {seed} fails: {type(failure).__name__}: {failure}".replace("\\n", "\n"))
            verdict, compared = "failed", False
        tally.update([verdict, *["run on the CPU"] * compared])
        if (seconds := time.process_time() - start) > 1:
            print(f"seed {seed} is {verdict} after {seconds:.1f} s")
        if (seed + 1) % 10 == 0:
            print(seed + 1, dict(tally), flush=True)
