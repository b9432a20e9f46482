#!/usr/bin/env python
"""`structclip train`, as an entry point for `ray job submit`."""

import sys

from structclip.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
