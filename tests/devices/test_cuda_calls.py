"""What the CUDA engine decides about NVIDIA's answers and limits. No card is needed."""

import ctypes

import pytest

from ferrule.engines.cuda.libraries import failure, require_c_ints
from ferrule.errors import InternalError, OutOfMemoryError, UnsupportedError


@pytest.mark.parametrize(
    ("name", "status", "error", "words"),
    [
        ("cublas", 1, UnsupportedError, "can't start"),  # NOT_INITIALIZED
        ("cublas", 3, OutOfMemoryError, "memory"),  # ALLOC_FAILED
        ("cublas", 7, InternalError, "status 7"),  # INVALID_VALUE
        ("cublas", 15, UnsupportedError, "doesn't serve"),  # NOT_SUPPORTED
        ("cusolver", 2, OutOfMemoryError, "memory"),  # ALLOC_FAILED
        ("cusolver", 3, InternalError, "status 3"),  # INVALID_VALUE
        ("cusolver", 4, UnsupportedError, "doesn't serve"),  # ARCH_MISMATCH
        ("cufft", 1, InternalError, "status 1"),  # INVALID_PLAN
        ("cufft", 8, UnsupportedError, "doesn't serve"),  # INVALID_SIZE
        ("cufft", 17, UnsupportedError, "can't start"),  # MISSING_DEPENDENCY
    ],
)
def test_a_library_s_status_is_a_typed_error(name, status, error, words):
    found = failure(name, "routine", status)
    assert type(found) is error and words in found.message


def test_a_size_is_never_cut_to_32_bits():
    require_c_ints("routine", (2**31 - 1, -1, ctypes.c_int64(2**40), None))
    with pytest.raises(UnsupportedError, match="32 bits"):
        require_c_ints("routine", (1, 2**32 + 5))
