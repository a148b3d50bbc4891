"""Every rule that a kernel can break. The manual's table and `ferrule explain` are made from this one."""

from __future__ import annotations

from typing import NamedTuple


class Rule(NamedTuple):
    phase: str
    summary: str
    fix: str


_TABLE = """
V008 node | a variable shadows an outer one | give the inner variable a name of its own, or allow shadowing
V009 memory | an atomic on a buffer that isn't read-write or shared | declare the buffer as InOut
V010 memory | a barrier that only some invocations reach | move the barrier to where every invocation passes
V011 node | an assignment to a loop variable | copy the loop variable into a new variable, and change that
V012 type | an illegal cast | use a cast that keeps the value, or a bit cast between types of one width
V016 expression | an unknown callee | call a scalar function of fr or k, or a helper marked @k.function
V018 limits | nesting above 64, or calls above 32 | nest fewer branches, loops and calls
V019 limits | over 100,000 statements | split the kernel, or use a loop
V020 expression | a call with the wrong number of arguments | pass one argument for each parameter
V022 type | an argument or operand of the wrong type | cast it to a type that the callee takes
V028 type | fma on values that aren't floats of one type | cast the operands of fma to one floating type
V029 type | the arms of a select differ in type | cast both arms to one type
V030 expression | an invalid extension expression | give it a kind and an identity, and meet its own check
V031 node | an invalid extension node | give it a kind and an identity, and meet its own check
V032 node | two variables of one name in one block | assign to the first variable, or rename the second
V033 limits | an expression deeper than 128 | name a part of the expression
V034 capability | a cast to a type that the engine lacks | cast to a type that the engine has
V035 type | a narrowing cast (a warning) | keep the wider type, unless the value is known to fit
V036 memory | a constant index out of range | use an index from 0 up to the buffer's count
V041 capability | a subgroup operation on an engine without subgroups | exchange values through shared memory
V043 memory | a relaxed barrier, which orders nothing | use the default ordering
V044 expression | a division by a literal zero | divide by something else
V045 type | an assignment of another type | cast the value to the variable's type, or use a new variable
V046 capability | a collective that can't run | use global buffers of one type, on an engine with collectives
V055 memory | an exit that splits a loop holding a barrier | make every invocation leave in the same iteration
V063 memory | a store to a read-only buffer | declare the buffer as Out or InOut
V064 memory | a store to an undeclared buffer | declare the buffer
V065 memory | a load from an undeclared buffer | declare the buffer
V066 expression | a name out of scope | define it before this point, in an enclosing block
V070 memory | a linear, affine or relevant use count broken | use the buffer as often as it says, on every path
V083 memory | a count that fails its predicate | change the count or the predicate
V105 program | no top-level region | put the kernel's statements in a region
V106 program | a workgroup axis of 0 | give the workgroup one to three axes, each of size 1 or more
V107 program | two buffers of one name | give each buffer a name of its own
V108 program | two buffers of one binding | give each global buffer its own binding, and shared ones none
V109 program | a shared buffer of count 0 | give the buffer a constant count of 1 or more
V110 program | an output whose elements have no fixed width | use a dtype; raw bytes are uint8
V112 node | statements after a return | remove them, or put the return under a condition
V115 composition | a self-exclusive region twice in one kernel | launch the two in separate kernels
V116 memory | atomic and plain access to one location, unordered | make both atomic, or order them by a barrier
V117 node | an empty tag on an async transfer | name the transfer
V119 node | an assignment to a read-only buffer | assign to a new variable
V120 node | an assignment to nothing declared | declare the variable first
V121 type | a stored value of the wrong type | cast the value to the buffer's type
V122 type | an index of the wrong type | index with one integer for each axis
V123 type | a condition that isn't a bool | compare the value with something
V124 type | a loop's start of the wrong type | cast the start to int64
V125 type | a loop's stop or step of the wrong type | cast the stop and the step to int64
V126 memory | an indirect count that isn't 4-byte aligned | use a multiple of 4 bytes into 32-bit integers
V127 memory | an indirect count in an undeclared buffer | declare the buffer
V128 node | an empty tag on an async wait | name the transfer to wait for
V130 program | an engine-allocated output with no size | give it a size made of lengths, scalars and constants
V200 memory | a data race within a workgroup | put a barrier between the accesses, or use separate elements
V201 memory | a data race across workgroups | give each workgroup its own elements, or use atomics
V202 memory | an access out of bounds | guard the access, or change the index
V203 memory | shared memory read before it is written | write every element that is read, before a barrier
V204 memory | an async wait without a transfer | start the transfer on every path to the wait
V205 memory | an async transfer without a wait | wait for it on every path
V206 memory | an async tag reused in flight | wait first, or use another tag
V207 memory | a buffer touched while a transfer is using it | wait for the transfer first
V208 memory | a subgroup operation that only some lanes reach | move it to where the whole subgroup passes
V209 memory | a grid operation that only some invocations reach | move it to where the whole grid passes
V210 node | a malformed node | build it as its class describes
V211 node | a loop step that isn't positive, or a range past 2**61 | use a positive step and smaller bounds
V212 node | Python that a kernel can't contain | write it with numbers, buffers, if, for and while
V213 limits | a workgroup above 1,024, or its memory above 64 MiB | use a smaller workgroup or fewer elements
"""

RULES = {
    line[:4]: Rule(*(part.strip() for part in line[4:].split("|"))) for line in _TABLE.strip().splitlines()
}
