"""Whether a device holds a dtype, and if not, why."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from ferrule.errors import StorageError


class StorageState(enum.Enum):
    PRESENT = "present"
    IMPOSSIBLE = "impossible"
    UNIMPLEMENTED_YET = "unimplemented yet"
    UNDEFINED_ENCODING = "undefined encoding"


@dataclass(frozen=True)
class StorageStatus:
    state: StorageState
    reason: str | None = None

    @property
    def expires(self) -> bool:
        """Whether a later version of Ferrule may hold what this one refuses."""
        return self.state in (StorageState.UNIMPLEMENTED_YET, StorageState.UNDEFINED_ENCODING)

    def _refusal(self, dtype: object, device: str | None = None) -> StorageError:
        subject = "no device can" if device is None else f"the device {device} can't"
        return StorageError(
            f"{subject} hold {dtype}: {self.reason}",
            dtypes=(dtype,),
            device=device,
            status=self,
            fix="use another dtype or device; `ferrule dtypes` lists what each holds",
        )


PRESENT = StorageStatus(StorageState.PRESENT)
UNDEFINED = StorageStatus(
    StorageState.UNDEFINED_ENCODING, "the token is named, but its bits have no definition"
)
