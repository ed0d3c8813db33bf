"""The options and the handler of each command, by domain. A handler returns the exit status."""
