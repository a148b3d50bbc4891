"""The abstract interpreter. Each value stands for everything that a run could hold in its place."""
