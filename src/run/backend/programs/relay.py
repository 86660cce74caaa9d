"""Stands before a command in an image that may have no shell: relay.py COMMAND..."""

import sys

from child import run

if __name__ == "__main__":
    sys.exit(run(sys.argv[1:]))
