"""Damages the text of a machine program, mostly in ways that only some sizes show."""

import re

# Where a size stands, other than in a tensor's shape.
_SIZES = r"(?:at\(|trips=\(|offset=\(|id=|size \w+ = )[^=\n\]]*"
_NAMES = r"\b(?:n|i_\d+|trip_\d+|at_\d+)\b"
_NUMBERS = r"(?<![\w.])\d+\b"


def damaged(text, random):
    """Make one change. It may be harmless, or leave a program that breaks a rule at every size."""
    damage = random.choice([_line_dropped, _lines_swapped, _name_bent, _name_bent, _number_bent, _tail_bent])
    return damage(text, random)


def _line_dropped(text, random):
    line = random.choice(list(re.finditer(r"^ *(?:set|wait|fence|barrier)\(.*\n", text, re.M)))
    return _replaced(text, line.span(), "")


def _lines_swapped(text, random):
    pair = random.choice(list(re.finditer(r"^(?=( *(?:set|wait)\(.*\n)( *[%sw].*[^{]\n))", text, re.M)))
    return _replaced(text, (pair.start(1), pair.end(2)), pair[2] + pair[1])


def _name_bent(text, random):
    span, name = _within_a_size(text, _NAMES, random)
    limit = random.randint(2, 12) * (1024 if name.startswith("at") else 1)
    forms = f"min({name}, {limit})", f"({name} % {limit})", f"({name} + {name} // {limit})", f"max(0, {name} - 1)"
    return _replaced(text, span, random.choice(forms))


def _number_bent(text, random):
    span, number = _within_a_size(text, _NUMBERS, random)
    step = random.choice([1, -1]) * random.choice([1, 32, 1024] if int(number) >= 32 else [1])
    from_some_size = f"{step}*min(1, n // {random.randint(2, 30)})"
    return _replaced(text, span, f"({number} + {random.choice([step, from_some_size])})")


def _tail_bent(text, random):
    """Change a valid shape everywhere, so that the types still agree."""
    tail, tile = random.choice(re.findall(r"(min\((\d+), n - \d+\*i_\d+\))", text))
    limit = random.randint(2, 30)
    forms = tile, f"max({tail}, n // {limit})", f"min({tail}, max(1, {limit} - n))", f"({tail} + n // {limit})"
    return text.replace(tail, random.choice(forms))


def _within_a_size(text, pattern, random):
    finder = re.compile(pattern)
    found = [each for size in re.finditer(_SIZES, text) for each in finder.finditer(text, *size.span())]
    chosen = random.choice([each for each in found if not text.startswith(" = ", each.end())])
    return chosen.span(), chosen[0]


def _replaced(text, span, new):
    return text[: span[0]] + new + text[span[1] :]
