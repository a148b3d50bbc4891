"""Source text to one common form: the two front ends, and the names that link their files."""
