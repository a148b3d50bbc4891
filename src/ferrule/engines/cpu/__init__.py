"""The CPU engine: LLVM with explicit vectors, one native call for a whole program."""
