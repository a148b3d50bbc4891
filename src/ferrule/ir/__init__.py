"""The kernel IR, with its builder, verifier, reference interpreter and math library."""
