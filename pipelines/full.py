#!/usr/bin/env python
"""`structclip run`, as an entry point for `ray job submit`. Without --data, it runs the demo."""

import sys

from structclip.cli.main import main

if __name__ == "__main__":
    has_data = any(argument.partition("=")[0] == "--data" for argument in sys.argv)
    main(["run" if has_data else "demo", *sys.argv[1:]])
