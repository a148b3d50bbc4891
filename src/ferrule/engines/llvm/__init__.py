"""What every engine that goes through LLVM shares: writing its text, and the scalar operations."""
