"""From the source of a Python function to kernel IR."""
