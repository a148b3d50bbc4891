"""Tokens, limits and promotion."""

import itertools
import pickle

import ml_dtypes
import numpy as np
import processes
import pytest
from narrow import FLOATS, INTEGERS, converted, every, wide

import ferrule as fr
from ferrule.dtypes import TOKENS, TokenKind, classify, from_token

NAMES = {
    **{"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64", "bool": "bool"},
    **{f"i{bits}": f"int{bits}" for bits in (4, 8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (4, 8, 16, 32, 64)},
    **{"f8e4m3fn": "float8_e4m3fn", "f8e5m2": "float8_e5m2", "f8e8m0": "float8_e8m0fnu"},
    **{"f8e6m2": "float8_e6m2", "b1": "uint1", "c64": "complex64", "c128": "complex128"},
}
HELD = fr.dtypes.ALL + fr.dtypes.EXTENDED


def test_three_kinds_partition_the_tokens():
    members = {kind: {token for token in TOKENS if classify(token) is kind} for kind in TokenKind}
    assert len(TOKENS) == len(set(TOKENS)) == 24
    assert [len(tokens) for tokens in members.values()] == [22, 0, 2, 0]
    assert members[TokenKind.SUPPORTED] == set(NAMES)
    assert members[TokenKind.RESERVED] == {"f8e4m3fnuz", "f8e5m2fnuz"}


def test_tokens_and_dtypes_name_each_other():
    for token, name in NAMES.items():
        assert from_token(token) is from_token(token.upper()) is getattr(fr, name)
        assert getattr(fr, name).token == token
    assert {d.name for d in HELD if d.token is None} == {"float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"}
    assert all(pickle.loads(pickle.dumps(dtype)) is dtype for dtype in fr.dtypes.vocabulary.KNOWN)


@pytest.mark.parametrize("text", ["f8e4m3", "f8", " f16", "f16\n", "float32", "float4_e2m1fn", "", None])
def test_anything_else_is_unknown(text):
    assert classify(text) is TokenKind.UNKNOWN
    with pytest.raises(fr.errors.UnknownTokenError):
        from_token(text)


@pytest.mark.parametrize("name", ["e4m3fnuz", "E5M2FNUZ"])
def test_a_reserved_format_is_never_taken_for_its_sibling(name):
    with pytest.raises(fr.errors.ReservedTokenError) as caught:
        from_token("f8" + name)
    assert caught.value.token == "f8" + name
    with pytest.raises(fr.errors.ReservedTokenError):
        fr.asarray(np.ones(2, getattr(ml_dtypes, "float8_" + name.lower())))


def test_other_formats_of_ml_dtypes_are_refused():
    for foreign in (ml_dtypes.float8_e4m3, ml_dtypes.int2):
        with pytest.raises(fr.errors.DTypeError):
            fr.asarray(np.ones(2, foreign))


def test_limits_are_those_of_ml_dtypes():
    for dtype in FLOATS + INTEGERS:
        ours, theirs = (
            xp.finfo(dtype.numpy) if dtype.kind == "f" else xp.iinfo(dtype.numpy) for xp in (fr, ml_dtypes)
        )
        for name in vars(ours).keys() - {"dtype"}:
            assert getattr(ours, name) == float(getattr(theirs, name)), (dtype, name)


def test_convert_refuses_just_the_casts_that_lose_a_value():
    for source, target in itertools.product([d for d in HELD if d.bits <= 16], HELD):
        x = np.array([False, True]) if source is fr.bool else every(source)
        if np.array_equal(converted(converted(wide(x), target), fr.complex128).real, wide(x), equal_nan=True):
            assert fr.convert(x, target).dtype is target
        else:
            with pytest.raises(fr.errors.LossyCastError):
                fr.convert(x, target)
    for source, target in [("i8", "f8"), ("i4", "f4"), ("f8", "c8"), ("c8", "f8"), ("u8", "i8")]:
        with pytest.raises(fr.errors.LossyCastError):
            fr.convert(np.ones(1, source), target)
    assert fr.convert(np.array([2**32 - 1], "u4"), fr.complex128).item() == 2**32 - 1


@pytest.mark.parametrize(
    ("operands", "common"),
    [
        ((fr.bfloat16, 0.5), fr.bfloat16),
        ((fr.bfloat16, 1j), fr.complex64),
        ((fr.bfloat16, fr.float16), fr.float32),
        ((fr.bfloat16, fr.int8), fr.bfloat16),
        ((fr.bfloat16, fr.int32), fr.float64),
        ((fr.float8_e4m3fn, fr.float8_e5m2), fr.float16),
        ((fr.float4_e2m1fn, fr.float8_e4m3fn), fr.float8_e4m3fn),
        ((fr.float4_e2m1fn, fr.float8_e8m0fnu), fr.float32),
        ((fr.float8_e8m0fnu, 0), fr.float32),
        ((fr.int4, 1), fr.int4),
        ((fr.int4, 0.5), fr.float64),
        ((fr.int4, fr.uint4), fr.int8),
        ((fr.uint4, fr.int8), fr.int8),
        ((fr.uint1, fr.bool), fr.uint1),
    ],
    ids=str,
)
def test_promotion(operands, common):
    assert fr.result_type(*operands) is fr.result_type(*operands[::-1]) is common


def test_promotion_loses_no_narrow_value():
    for a, b in itertools.product(fr.dtypes.EXTENDED, HELD):
        x = every(a)
        np.testing.assert_array_equal(
            converted(converted(x, fr.result_type(a, b)), fr.complex128).real, wide(x)
        )


def test_ml_dtypes_waits_for_the_first_array_that_needs_it():
    script = """
        import sys
        fr.dtypes.storage_status("cpu", fr.dtypes.from_token("bf16")), fr.finfo(fr.bfloat16), {fr.int4}
        fr.jit(lambda x: x + 1)(fr.ones(2, fr.float16))
        before = "ml_dtypes" in sys.modules
        report([before, fr.ones(2, "bfloat16").tolist()])
    """
    assert processes.run(script) == [False, [1, 1]]
