"""Vector code touches nothing outside its buffers, on this processor and on the oldest that we compile for."""

import platform

import processes
import pytest

SCRIPT = """
    import ctypes, mmap
    PAGE, PAGES = mmap.PAGESIZE, 16

    def fenced(data, at_end):
        # A copy that lies against a page which can't be touched.
        area = np.frombuffer(mmap.mmap(-1, (PAGES + 2) * PAGE), "u1")
        for page in (0, PAGES + 1):
            address = ctypes.c_void_p(area.ctypes.data + page * PAGE)
            assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(PAGE), 0) == 0
        start = (PAGES + 1) * PAGE - data.nbytes if at_end else PAGE
        copy = area[start : start + data.nbytes].view(data.dtype).reshape(data.shape)
        copy[...] = data
        return copy

    def fn(xp, x, i):
        flat = xp.reshape(x, (-1,))
        joined = xp.concat([flat[::-1], flat[1::2], flat[::-2], flat[::3], flat[i]])
        reduced = xp.sum(x, axis=0), xp.sum(x, axis=1), x @ x.T, x.T @ x
        return x * x, xp.concat([x, x], axis=1), joined, x.T * x[:, 0], *reduced

    rng, checked = np.random.default_rng(0), 0
    for dtype in sys.argv[1:]:
        f = fr.jit(lambda x, i: fn(fr, x, i), shapes={"x": "n k", "i": "m"})
        for n, k in [(1, 1), (1, 16), (2, 3), (5, 7), (8, 8), (9, 17), (33, 31), (16, 64), (65, 1)]:
            x, i = rng.integers(0, 3, (n, k)).astype(dtype), rng.integers(-n * k, n * k, n).astype("i4")
            for at_end in (False, True):
                for got, want in zip(f(fenced(x, at_end), fenced(i, at_end)), fn(np, x, i)):
                    np.testing.assert_array_equal(got, want, strict=True)
                    checked += 1
    report(checked)
"""

CPUS = ["", "x86-64-v2"] if platform.machine() == "x86_64" else [""]


@pytest.mark.parametrize("cpu", CPUS)
def test_no_access_past_either_end(cpu):
    assert processes.run(SCRIPT, "i1", "f4", "f8", "c8", FERRULE_CPU=cpu) == 4 * 9 * 2 * 8


def test_an_unknown_processor_is_refused():
    script = """
        try:
            fr.jit(fr.negative)(np.ones(2))
        except fr.errors.ArgumentError as error:
            report(error.fix)
    """
    assert "FERRULE_CPU" in processes.run(script, FERRULE_CPU="z80")
