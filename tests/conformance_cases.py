"""As few of the cases of `ferrule conform` as leave out no primitive and no library kernel."""

from dataclasses import replace

import ferrule as fr
from ferrule.conformance import batches
from ferrule.dtypes import ALL, EXTENDED, uint1


def _first_of_each():
    seen = set()
    for batch in batches(
        [fr.float32, fr.int32, fr.int64, fr.uint8, fr.bool, fr.complex64, uint1], ALL + EXTENDED
    ):
        if new := [case for case in batch.cases if case.name not in seen]:
            seen |= {case.name for case in new}
            yield replace(batch, cases=new)


EVERY_PRIMITIVE = list(_first_of_each())
