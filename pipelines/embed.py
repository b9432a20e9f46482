#!/usr/bin/env python
"""`structclip embed`, as an entry point for `ray job submit`."""

import sys

from structclip.cli.main import main

if __name__ == "__main__":
    main(["embed", *sys.argv[1:]])
