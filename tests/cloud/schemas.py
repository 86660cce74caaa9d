"""Holds a request against what Google publishes: the discovery documents, and for Lustre its generated client."""

import functools
import json
import re
from pathlib import Path

import googleapiclient
from google.cloud import lustre_v1
from google.cloud.lustre_v1.services.lustre.transports.rest_base import _BaseLustreRestTransport
from google.protobuf import json_format

DOCUMENTS = Path(googleapiclient.__file__).parent / "discovery_cache/documents"
TYPES = {"string": str, "boolean": bool, "integer": int, "number": (int, float), "array": list, "object": dict}


@functools.cache
def load(api, version):
    document, methods = json.loads((DOCUMENTS / f"{api}.{version}.json").read_text()), []

    def walk(resource):
        for method in resource.get("methods", {}).values():
            path = document["servicePath"] + method.get("flatPath", method["path"])
            methods.append((re.compile(re.sub(r"\{[^}]*\}", "[^/:]+", path)), method))
        for inner in resource.get("resources", {}).values():
            walk(inner)

    walk(document)
    return document, methods


def faults_of(value, schema, schemas, place):
    if schema.get("readOnly"):
        yield f"{place} is output only"
    schema = schemas[schema["$ref"]] if "$ref" in schema else schema
    kind = schema["type"]
    if not isinstance(value, TYPES.get(kind, object)):
        yield f"{place} is {value!r}, and not of the type {kind}"
    elif value not in schema.get("enum", [value]):
        yield f"{place} cannot be {value}"
    elif schema.get("format") in ("int64", "uint64") and not value.isdigit():
        yield f"{place} is not a number"
    elif kind == "string" and not re.fullmatch(schema.get("pattern", "(?s).*"), value):
        yield f"{place} does not fit {schema['pattern']}"
    elif kind == "array":
        for item in value:
            yield from faults_of(item, schema["items"], schemas, f"{place}[]")
    elif kind == "object":
        for name, field in value.items():
            known = schema.get("properties", {}).get(name) or schema.get("additionalProperties")
            yield from faults_of(field, known, schemas, f"{place}.{name}") if known else [f"{place}.{name} is unknown"]


def lustre_faults(verb, path, query, body):
    for name, call in vars(_BaseLustreRestTransport).items():
        for option in call._get_http_options() if hasattr(call, "_get_http_options") else []:
            pattern = re.sub(r"\{[^=]*=([^}]*)\}", r"\1", option["uri"]).replace("*", "[^/:]+")
            if option["method"].upper() != verb or not re.fullmatch(pattern, f"/{path}"):
                continue
            if name == "_BaseGetOperation":
                return []
            fields = {key: value for key, value in query.items() if key != "alt"}
            fields |= {option["body"]: body} if "body" in option else {}
            try:
                json_format.ParseDict(fields, getattr(lustre_v1, f"{name.removeprefix('_Base')}Request").pb()())
            except json_format.ParseError as error:
                return [str(error)]
            return []
    return ["there is no such method"]


def faults(api, verb, path, query, body):
    """What is wrong with a request. `path` is below the API's host."""
    if api == "lustre":
        return lustre_faults(verb, path, query, body)
    document, methods = load(api, re.search(r"\bv\d\w*", path)[0])
    method = next((each for pattern, each in methods if each["httpMethod"] == verb and pattern.fullmatch(path)), None)
    if method is None:
        return ["there is no such method"]
    known = document["parameters"] | method.get("parameters", {})
    found = [f"the parameter {name} is unknown" for name in query if name not in known]
    needed = [name for name, each in known.items() if each.get("required") and each["location"] == "query"]
    found += [f"the parameter {name} is missing" for name in needed if name not in query]
    if body is not None:
        found += faults_of(body, method["request"], document["schemas"], "body") if "request" in method else ["a body"]
    return found
