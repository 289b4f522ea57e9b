"""One function for each command. The command line adds only parsing and printing."""
