"""The command line, one module a command. Modules import only click at the top, so that --help is quick."""
