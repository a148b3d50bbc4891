"""Functions of functions, and the programs that they make."""
