"""Calls one PEP 517 hook in the current folder, and writes its result as JSON.

Arguments: the hook, the backend, the result file, the wheel folder, then the backend's paths.
"""

import importlib
import json
import os
import sys


def main() -> None:
    hook, backend_name, result_file, wheel_folder, *backend_paths = sys.argv[1:]
    os.umask(0o022)
    sys.path[:0] = [os.path.abspath(path) for path in backend_paths]
    module, _, attributes = backend_name.partition(":")
    backend: object = importlib.import_module(module)
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)
    if hook == "build_wheel":
        os.makedirs(wheel_folder, exist_ok=True)
        result = [getattr(backend, hook)(wheel_folder)]
    else:
        result = list(getattr(backend, hook, list)())
    with open(result_file, "w", encoding="utf-8") as file:
        json.dump(result, file)


main()
