"""Reads the text form back. Result types may be left out, as in the JSON form."""

import ast
import re
from dataclasses import replace
from typing import Any

from tilegate.ir.nodes import UNTYPED, Dim, Function, Guard, Module, Op, Region, Type, Value
from tilegate.ir.syntax import Malformed, parse_attrs, parse_size, parse_value

_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_NAME = rf"[A-Za-z0-9_.]+|{_STRING}"
_BRACKET = re.compile(rf"{_STRING}|[][()]")


def parse_text(text: str) -> Module:
    """Read a module from its text form. Raises `Malformed`, with the line."""
    reader = _Reader(text)
    try:
        return reader.module()
    except Malformed as problem:
        raise Malformed(f"line {text.count(chr(10), 0, reader.at) + 1}: {problem}") from None


class _Reader:
    """A position in a text, and a method for each thing that can stand there."""

    def __init__(self, text: str) -> None:
        self.text, self.at = text, 0

    def module(self) -> Module:
        facts: dict[str, Any] = {"dims": (), "guards": (), "derived": (), "pinned": {}}
        functions = {}
        while not self.take(r"\s*\Z"):
            match keyword := self.expect(r"\s*(module|dim|guard|pinned|size|func|kernel)\b", "a declaration"):
                case "module":
                    facts |= self.attrs()
                case "dim":
                    name = self.name()
                    facts["dims"] += (Dim(name, **{"label": name, **self.attrs()}),)
                case "guard":
                    left = parse_size(self.expect(r"([^=<]+)", "a size"))
                    relation: Any = self.expect(r"(==|<=)", "== or <=")
                    right = parse_size(self.expect(r"([^[\n]+)", "a size"))
                    facts["guards"] += (Guard(left, relation, right, **self.attrs()),)
                case "pinned":
                    name = self.use()
                    facts["pinned"][name] = parse_value(self.expect(r"=(.+)", "a digest"))
                case "size":
                    facts["derived"] += ((self.name(), parse_size(self.expect(r"=(.+)", "a size"))),)
                case _:
                    self.expect("(@)", "@")
                    name, params, attrs = self.name(), self.params(), self.attrs()
                    self.expect(r"(\{)", "{")
                    functions[name] = Function(name, self.region(params), keyword == "kernel", attrs)
        return Module(functions, **facts)

    def region(self, params: tuple[Value, ...]) -> Region:
        """Read what follows an opening brace."""
        ops, yields = [], ()
        while not self.take(r"\s*\}"):
            if self.take(r"\s*(?:return|yield)\b"):
                yields = self.uses()
            else:
                self.take(r"\s*")
                ops.append(self.op())
        return Region(params, tuple(ops), yields)

    def op(self) -> Op:
        results = self.values()
        if results:
            self.expect("(=)", "=")
        kind = self.name()
        self.expect(r"(\()", "(")
        operands = self.uses()
        self.expect(r"(\))", ")")
        attrs, regions, origin = self.attrs(), [], ()
        while self.take(r"(?=[({])"):
            params = self.params() if self.take(r"(?=\()") else ()
            self.expect(r"(\{)", "{")
            origin += self.origin()
            regions.append(self.region(params))
        return Op(kind, operands, results, attrs, tuple(regions), origin + self.origin())

    def origin(self) -> Any:
        comment = self.take(r"#\d*(?: from (.*)|.*)")
        return parse_value(f"({comment[1]},)") if comment and comment[1] else ()

    def params(self) -> tuple[Value, ...]:
        self.expect(r"(\()", "(")
        values = self.values()
        self.expect(r"(\))", ")")
        return values

    def values(self) -> tuple[Value, ...]:
        values = []
        while self.take(r",?\s*(?=%)"):
            values.append(Value(self.use(), self.type() if self.take(":") else UNTYPED))
        return tuple(values)

    def type(self) -> Type:
        found = Type(self.name(), parse_value(f"[{self.bracketed()}]"))
        if self.take(r"valid(?=\[)"):
            found = replace(found, valid=parse_value(f"[{self.bracketed()}]"))
        if self.take(r"in\b"):
            found = replace(found, tier=self.name())
        if self.take(r"slots(?=\()"):
            found = replace(found, slots=parse_value(self.bracketed()))
        if self.take(r"at(?=\()"):
            found = replace(found, address=parse_size(self.bracketed()))
        return found

    def attrs(self) -> dict[str, Any]:
        return parse_attrs(self.bracketed()) if self.take(r"(?=\[)") else {}

    def uses(self) -> Any:
        names = []
        while self.take(r",? *(?=%)"):
            names.append(self.use())
        return tuple(names)

    def use(self) -> str:
        self.expect("(%)", "%")
        return self.name()

    def name(self) -> str:
        name = self.expect(f"({_NAME})", "a name")
        return ast.literal_eval(name) if name[0] in "\"'" else name

    def bracketed(self) -> str:
        """Read what stands between the next bracket and its partner."""
        self.expect(r"([\[(])", "a bracket")
        start, depth = self.at, 1
        for token in _BRACKET.finditer(self.text, start):
            depth += (token[0] in ("[", "(")) - (token[0] in ("]", ")"))
            if not depth:
                self.at = token.end()
                return self.text[start : token.start()]
        raise Malformed("a bracket is never closed")

    def take(self, pattern: str) -> re.Match[str] | None:
        found = re.compile(f" *(?:{pattern})").match(self.text, self.at)
        if found:
            self.at = found.end()
        return found

    def expect(self, pattern: str, what: str) -> str:
        if found := self.take(pattern):
            return found[1]
        raise Malformed(f"expected {what} at {self.text[self.at :].strip()[:30]!r}")
