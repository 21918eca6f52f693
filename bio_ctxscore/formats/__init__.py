"""One module a file format, to and from plain records and arrays."""
