"""The command line: parses options, calls a command and prints its result."""
