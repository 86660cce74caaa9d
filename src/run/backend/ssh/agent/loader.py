"""Starts the agent, whose modules are on the first line of the input."""

import json
import sys

for name, source in json.loads(sys.stdin.buffer.readline()):
    sys.modules[name] = type(sys)(name)
    exec(compile(source, name, "exec"), vars(sys.modules[name]))
sys.modules["agent"].main()
