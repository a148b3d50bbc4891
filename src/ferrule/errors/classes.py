"""One class for each fault. Each also inherits the built-in that NumPy would raise."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule.errors.base import Error, ErrorKind, Phase


class ValidationError(Error):
    """The request is wrong, whatever the state of the machine."""

    kind = ErrorKind.VALIDATION


class ShapeError(ValidationError, ValueError):
    shapes: tuple[tuple[Any, ...], ...] = ()


class RankError(ValidationError, ValueError):
    expected: Any
    actual: int


class DTypeError(ValidationError, TypeError):
    dtypes: tuple[Any, ...] = ()


class UnknownTokenError(DTypeError, ValueError):
    token: str


class ReservedTokenError(DTypeError, ValueError):
    """A token that the vocabulary lists, but gives no meaning."""

    token: str


class LossyCastError(DTypeError):
    """`convert` was asked for a dtype that lacks some of the source's values."""


class AxisError(ValidationError, np.exceptions.AxisError):
    axis: int
    ndim: int

    def __init__(self, message: str, **fields: Any) -> None:
        # NumPy's class has slots for these and a constructor of its own, which would take over.
        Exception.__init__(self, message)
        for name, value in {"message": message, **fields}.items():
            setattr(self, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        cls, args, state = super().__reduce__()
        return cls, args, {**state, "axis": self.axis, "ndim": self.ndim}


class IndexingError(ValidationError, IndexError):
    """An index expression that can't be used, such as one with too many indices."""


class OutOfRangeError(IndexingError):
    index: int
    size: int


class ArgumentError(ValidationError, ValueError, TypeError):
    """An argument of the wrong type or with an unusable value."""


class NumberOverflowError(ValidationError, OverflowError):
    """A Python integer that the dtype it meets can't hold."""

    value: int
    dtype: Any


class TracedValueError(ValidationError, TypeError):
    """Python asked for a value that only exists when the program runs."""


class ConstraintError(ShapeError):
    """A relation between two sizes fails. The values are None if it fails for all sizes."""

    family: str
    instruction: str
    relation: str
    left: str
    right: str
    left_value: int | None
    right_value: int | None


class MaskShapeError(ConstraintError, IndexingError):
    """A mask's shape isn't that of the axes that it indexes."""


class SizeError(ValidationError, ValueError):
    """A size expression has no usable value."""

    expression: str


class MissingSizeError(SizeError):
    name: str


class UnknownParameterError(MissingSizeError, ArgumentError):
    """A declaration names an input that the function doesn't have."""


class SizeOverflowError(SizeError, OverflowError):
    pass


class NegativeSizeError(SizeError):
    value: int


class SizeDivisionError(SizeError, ZeroDivisionError):
    pass


class BindingError(Error):
    """The values given to a program don't match its inputs."""

    kind = ErrorKind.VALIDATION
    phase: Phase | None = Phase.EXECUTION
    name: str | None = None
    expected: Any = None
    actual: Any = None


class MissingInputError(BindingError, ValueError):
    kind = ErrorKind.RUNTIME_STATE


class UnboundPlaceholderError(BindingError, ValueError):
    kind = ErrorKind.RUNTIME_STATE


class DuplicateBindingError(BindingError, ValueError):
    kind = ErrorKind.RUNTIME_STATE


class NotAPlaceholderError(BindingError, ValueError, TypeError):
    kind = ErrorKind.RUNTIME_STATE


class InputCountError(BindingError, ValueError, TypeError):
    pass


class InputDTypeError(BindingError, TypeError):
    pass


class InputShapeError(BindingError, ValueError):
    pass


class InputRankError(BindingError, ValueError):
    pass


class InputBoundError(BindingError, ValueError):
    pass


class ExchangeError(ValidationError, BufferError):
    """Memory that can't be shared with another library in the way that was asked."""


class CollectiveMismatchError(ValidationError, ValueError):
    """Two `ranks` disagree on a collective. `calls` says what each of them is doing."""

    phase: Phase | None = Phase.EXECUTION
    ranks: tuple[int, int]
    calls: tuple[str, str]


class UnsupportedError(Error, NotImplementedError):
    kind = ErrorKind.UNSUPPORTED


class StorageError(UnsupportedError, TypeError):
    """A dtype that the `device` doesn't hold, or if that is None, that no device does."""

    dtypes: tuple[Any, ...] = ()
    device: str | None
    #: What `ferrule.dtypes.storage_status` gives.
    status: Any


class NoRuleError(UnsupportedError):
    """A transform met an operation that it has no rule for."""

    transform: str
    operation: str


class RuleError(ValidationError, ValueError):
    """A user's derivative rule raised, which is kept as the cause, or gave the wrong thing."""


class MissingExtensionError(UnsupportedError):
    """A graph names a family of operations, or a version of one, that this process hasn't defined."""

    family: str


class ExtensionError(Error, RuntimeError):
    """An extension's code raised, or gave the wrong thing. If the cause is an `Error`, this has its kind."""

    family: str
    operation: str


class NumericalError(Error, np.linalg.LinAlgError):
    """The values of a matrix don't allow what was asked."""

    kind = ErrorKind.NUMERICAL


class SingularMatrixError(NumericalError):
    pass


class IndefiniteMatrixError(NumericalError):
    pass


class ConvergenceError(NumericalError):
    pass


class NonScalarError(ShapeError, TypeError):
    """A gradient was asked of something other than a real scalar."""

    shape: tuple[Any, ...]


class RuntimeStateError(Error, RuntimeError):
    """The request is sound, but the process or the machine can't serve it now."""

    kind = ErrorKind.RUNTIME_STATE


class EscapedTracerError(RuntimeStateError):
    """An array from inside a traced function was used after the trace had ended."""


class TwoTapesError(RuntimeStateError, ValueError):
    tapes: tuple[str, str]


class ForeignEventError(RuntimeStateError, ValueError):
    """The event was recorded on another device's queue, or in another process."""

    expected: tuple[str, ...]
    actual: str


class NoDeviceError(RuntimeStateError, ValueError):
    device: str


class DeviceLostError(RuntimeStateError):
    """The device's driver has failed, and serves this process no more."""

    device: str


class ForkedDeviceError(DeviceLostError):
    """The device was in use when this process was forked."""


class PlacementError(ValidationError, ValueError):
    """Arrays aren't where they must be."""


class MixedDevicesError(PlacementError):
    devices: tuple[str, ...]


class InputPlacementError(PlacementError):
    """A program's input lives where its engine can't take it. The reason is a `NoInputIngress`."""

    name: str
    expected: str
    actual: str


class OutOfMemoryError(RuntimeStateError, MemoryError):
    pass


class SavedProgramError(RuntimeStateError, ValueError):
    """A file that is no saved program, is damaged, or needs a newer Ferrule."""

    path: str


class FileError(ValidationError, ValueError, OSError):
    """A file that can't be read as what it claims to be."""

    path: str


class MissingFileError(FileError, FileNotFoundError):
    pass


class DamagedFileError(FileError):
    """A file that is cut short, or whose header doesn't match its data."""


class LfsPointerError(FileError):
    """The stub that Git leaves in place of a large file that it hasn't fetched."""


class PickleFileError(FileError):
    """A pickle, which could run code if it were loaded."""


class UnsupportedFileDTypeError(FileError, TypeError):
    """A sound file, with an array of a dtype that Ferrule doesn't hold."""

    kind = ErrorKind.UNSUPPORTED
    name: str
    dtype: str


class KernelError(ValidationError, ValueError):
    """A kernel breaks a rule. `code` is that of the first of its `faults`."""

    code: str
    faults: tuple[Any, ...] = ()


class KernelFormatError(ValidationError, ValueError):
    """Text or wire data that isn't a kernel."""


class RequirementError(ValidationError, ValueError):
    """A launch doesn't meet a condition that the kernel's proofs assume."""


class TrapError(RuntimeStateError):
    """A kernel called `trap`."""

    value: int


class InternalError(Error, RuntimeError):
    """A fault in Ferrule itself."""
