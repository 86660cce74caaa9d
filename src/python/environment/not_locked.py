"""Stands in for a program that no locked package has, so that the one of another Python is not started instead."""

import os
import sys

program = os.path.basename(sys.argv[0])
package = {"ipython3": "ipython", "py.test": "pytest"}.get(program, program)
print(f"error: no locked package has `{program}`, and another Python's would not use your wheels", file=sys.stderr)
print(f'  help: add "{package}" to the `requirements` of the wheels in the manifest', file=sys.stderr)
sys.exit(127)
