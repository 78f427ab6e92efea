"""Describes the public surface of the installed tilegate, in a form that two releases can be compared in.

Each function, class, command, route or name has an entry with two lists of short facts: what it `offers` to a program,
and what it `requires` of one. A later release may offer more and require less, and never the other way round.
"""

import dis
import inspect
import json
from importlib import import_module

import click
from pydantic import BaseModel

from tests.support.processes import tilegate_here
from tilegate.cli import tilegate as command_line
from tilegate.service.app import specification

# What the documentation names, with the types that those take and give.
PUBLIC = {
    "tilegate": "check trace reduce compile_graph Result",
    "tilegate.client": "Client ServiceError",
    "tilegate.codegen.tensors": "read_tensors",
    "tilegate.devices": (
        "Answer Bench Broken Call Driver Faulted Identity Order Part Session Unsupported "
        "find_device open_order register"
    ),
    "tilegate.devices.compiled": "CompiledDriver",
    "tilegate.errors": "Rejected",
    "tilegate.ir": (
        "Constant Dim Function Guard Malformed Module Op Region Type Value "
        "from_json load parse_text save symbol to_json to_text"
    ),
    "tilegate.ir.rewrite": "map_functions map_graph_ops map_kernels map_ops replace_uses with_attrs with_body",
    "tilegate.passes": "STANDARD",
    "tilegate.pipeline": "Context Halt Instrument Pass PassLimit PassSequence Snapshots Timing analysis use_def",
    "tilegate.plugins": "Plugin Subject Violation",
    "tilegate.report": "Blame Finding Numerics PassReport Progress Report",
}
PUBLIC_NAMES = {name for names in PUBLIC.values() for name in names.split()}
INTERNAL_MEMBERS = {"Result": {"examination"}}
NEVER_CONSTRUCTED = {"Result", "Progress"}  # tilegate makes the first, and the second is a protocol


def entry(offers=(), requires=()):
    return {"offers": list(dict.fromkeys(offers)), "requires": list(dict.fromkeys(requires))}


def breaks(released, today):
    """List each way in which a program written against the entries `released` could fail on those of `today`."""
    found = []
    for name, old in released.items():
        if name not in today:
            found.append(f"{name} is gone")
            continue
        new = today[name]
        found += [f"{name} no longer offers: {fact}" for fact in old["offers"] if fact not in new["offers"]]
        added = [fact for fact in new["requires"] if fact not in old["requires"]]
        found += [f"{name} now requires: {fact}" for fact in added if not _is_in_a_new_field(fact, old)]
    return found


def _is_in_a_new_field(fact, old):
    """Tell whether a field is required only inside an object that no old program sends."""
    parent = fact.rpartition(".")[0]
    return "." in parent and not any(each.startswith((f"{parent}.", f"{parent}:")) for each in old["offers"])


def python():
    entries = {}
    for module, names in PUBLIC.items():
        for name in names.split():
            thing = getattr(import_module(module), name, None)
            if inspect.isclass(thing):
                entries |= _class_entries(f"{module}.{name}", name, thing)
            elif inspect.isroutine(thing):
                entries[f"{module}.{name}"] = call(inspect.signature(thing).parameters.values())
            elif thing is not None:
                entries[f"{module}.{name}"] = entry()
    return entries


def call(parameters):
    offers, requires = ["a call"], []
    for position, parameter in enumerate(parameters):
        if parameter.kind is parameter.VAR_POSITIONAL:
            offers.append(f"any arguments from {position}")
        elif parameter.kind is parameter.VAR_KEYWORD:
            offers.append("any keywords")
        else:
            if parameter.kind is not parameter.KEYWORD_ONLY:
                offers.append(f"{parameter.name} at {position}")
            if parameter.kind is not parameter.POSITIONAL_ONLY:
                offers.append(f"{parameter.name}=")
            if parameter.default is parameter.empty:
                requires.append(parameter.name)
    return entry(offers, requires)


def _class_entries(path, name, cls):
    entries, offers = {}, []
    for member in sorted(_members(cls) - INTERNAL_MEMBERS.get(name, set())):
        if inspect.isfunction(inspect.getattr_static(cls, member, None)):
            _self, *parameters = inspect.signature(getattr(cls, member)).parameters.values()
            entries[f"{path}.{member}"] = call(parameters)
        elif _is_class_method(cls, member):
            entries[f"{path}.{member}"] = call(inspect.signature(getattr(cls, member)).parameters.values())
        else:
            offers.append(f".{member}")
    for base in cls.__mro__[1:]:
        if base.__name__ in PUBLIC_NAMES or base in (Exception, ValueError, tuple, BaseModel):
            offers.append(f"subclasses {base.__name__}")
    if hasattr(cls, "__enter__"):
        offers.append("a with block")
    overrides = [f"an override of {method}" for method in sorted(getattr(cls, "__abstractmethods__", ()))]
    entries[path] = entry(offers, overrides)
    if name not in NEVER_CONSTRUCTED and not issubclass(cls, Exception):
        entries[f"{path}()"] = call(inspect.signature(cls).parameters.values())
    return entries


def _is_class_method(cls, member):
    return isinstance(inspect.getattr_static(cls, member, None), classmethod | staticmethod)


def _members(cls):
    """Find the public methods, properties, fields and attributes that tilegate gives a class or its instances."""
    names = set()
    for base in cls.__mro__:
        if not base.__module__.startswith("tilegate"):
            continue
        names |= {*vars(base), *inspect.get_annotations(base)}
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            names |= {step.argval for step in dis.get_instructions(constructor) if step.opname == "STORE_ATTR"}
    return {name for name in names if not name.startswith("_") and name != "model_config"}


def commands(command=command_line, path="tilegate"):
    offers, requires = [], []
    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    for parameter in command.params:
        if parameter in arguments:
            label = f"argument {arguments.index(parameter)}"
            offers.append(label)
        else:
            label = max(parameter.opts, key=len)
            value = "" if parameter.is_flag else " VALUE"
            offers += [flag + value for flag in (*parameter.opts, *parameter.secondary_opts)]
        if parameter.multiple or parameter.nargs == -1:
            offers.append(f"{label} repeated")
        if parameter.envvar:
            offers.append(f"{label} from ${parameter.envvar}")
        offers += [f"{label} {choice}" for choice in getattr(parameter.type, "choices", ())]
        if parameter.required:
            requires.append(label)
    entries = {path: entry(offers, requires)}
    for name, subcommand in getattr(command, "commands", {}).items():
        entries |= commands(subcommand, f"{path} {name}")
    return entries


def routes():
    """Describe each route's request and replies by their fields, since the names of schemas are not promised."""
    document = specification()
    schemas, entries = document["components"]["schemas"], {}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            entries[route] = _request(operation, schemas)
            for status, reply in operation["responses"].items():
                if status.startswith("2"):
                    entries[f"{route} -> {status}"] = _reply(reply, schemas)
    entries["any error"] = _reply(document["paths"]["/v1/jobs"]["post"]["responses"]["422"], schemas)
    return entries


def _request(operation, schemas):
    parts = []
    for parameter in operation.get("parameters", ()):
        label = f"{parameter['in']} {parameter['name']}"
        parts.append(entry(requires=[label] if parameter.get("required") else []))
        parts.append(_fields(label, parameter["schema"], schemas))
    body = operation.get("requestBody", {})
    parts.append(entry(requires=["a body"] if body.get("required") else []))
    for media_type, content in body.get("content", {}).items():
        parts.append(_fields(media_type.rpartition("/")[2], content.get("schema", {}), schemas))
    return _joined(parts)


def _reply(reply, schemas):
    offers = [f"header {name}" for name in reply.get("headers", ())]
    for media_type, content in reply.get("content", {}).items():
        offers.append(media_type)
        offers += _fields("", content.get("schema", {}), schemas)["offers"]
    return entry(fact for fact in offers if not fact.endswith(": null"))  # a reply is free never to be null


def _fields(path, schema, schemas):
    """Flatten a JSON schema into facts such as `.passes[].name: string` and `.verdict = passed`."""
    if "$ref" in schema:
        schema = schemas[schema["$ref"].rpartition("/")[2]]
    offers = [f"{path} = {value}" for value in schema.get("enum", ())]
    if schema.get("type") not in (None, "array") and "properties" not in schema:
        offers.append(f"{path}: {schema['type']}")
    inner = [(path, choice) for choice in schema.get("anyOf", ())]
    inner += [(f"{path}.{name}", field) for name, field in schema.get("properties", {}).items()]
    inner += [(f"{path}[{index}]", item) for index, item in enumerate(schema.get("prefixItems", ()))]
    for key, suffix in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(key), dict):
            inner.append((path + suffix, schema[key]))
    own = entry(offers, [f"{path}.{name}" for name in schema.get("required", ())])
    return _joined([own, *(_fields(where, part, schemas) for where, part in inner)])


def _joined(entries):
    offers = [fact for each in entries for fact in each["offers"]]
    requires = [fact for each in entries for fact in each["requires"]]
    return entry(offers, requires)


def names():
    """Describe what `tilegate passes`, `rules`, `faults`, `targets` and `devices` list."""
    entries = {}
    for item in _listing("passes"):
        entries[f"pass {item['name']}"] = entry()
    for item in _listing("rules"):
        entries[f"rule {item['name']}"] = entry([item["code"]])
    for item in _listing("faults"):
        entries[f"fault {item['name']}"] = entry(f"@{name}" for name in item["passes"])
    for item in _listing("targets"):
        entries[f"target {item['name']}"] = entry(item["tiers"])
    for item in _listing("devices"):
        entries[f"device {item['name']}"] = entry()
    for command in ("passes", "rules", "faults", "targets"):
        entries[f"tilegate {command} --json"] = entry(f".{field}" for field in _listing(command)[0])
    return entries


def _listing(command):
    return json.loads(tilegate_here(command, "--json").stdout)


PARTS = {"python": python, "commands": commands, "routes": routes, "names": names}
