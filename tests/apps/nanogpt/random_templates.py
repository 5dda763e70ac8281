"""Draws Jinja templates from the grammar that chat templates use."""

import random

VARIABLES = {
    "s": " é a,b\n'\0 ",
    "n": 3,
    "items": [{"role": "user", "x": 1.5e-7}, {"role": "Tool", "B": [None, True, 'q"'], "a": {}}],
}
# A capital in braces stands for an expression of that kind: string, integer, list, dict or any.
RULES = {
    "S": [
        *("s", "'a'", '"\\n,"', "''", "items[-1].role", "v|string", "{S} + {S}", "{A} ~ {A}"),
        *("{S}|trim", "({S}).strip('é ')", "({S}).lstrip()", "({S}).rstrip('\\n ')", "({S})[{I}:]"),
        *("({S})[::-1]", "({S}).replace('a', {S})", "({L})|join({S})", "({A})|tojson|safe"),
        *("({D})|tojson(indent={I})", "({A})|string", "items[0]['role']|capitalize"),
    ],
    "I": [
        *("n", "0", "1", "-2", "{I} + {I}", "{I} - {I} * {I}", "({I}) // -2", "({I}) % 3"),
        *("({L})|length", "({S})|length"),
    ],
    "L": [
        *("items", "[]", "[{A}, {A}]", "({S}).split(',')", "({L})[{I}:{I}]", "range({I})|list"),
        *("items|selectattr('role', 'equalto', 'user')|list", "({D}).items()|list", "{L} + {L}"),
        *("items|map(attribute='role')|list", "({D})|dictsort", "({L})|reject('string')|list"),
    ],
    "D": ["items[0]", "items[1]", "{{'k': {A}, 'b': {A} }}"],
    "A": [
        *("none", "true", "missing", "v", "{S}", "{I}", "{L}", "{D}", "{S} in {S}", "not {A}"),
        *("{A} and {A}", "{A} or {A}", "({A} if {A} else {A})", "({A} if {A})", "({I}) <= ({I})"),
        *("({A}) == ({A})", "({A}) not in {L}", "({A}) is iterable", "({A}) is not mapping"),
        *("({D}).x is defined", "({D}).get('a', {A})", "({L})[{I}]", "({A})|default({S})"),
        *("({L})|last", "({A}) is none"),
    ],
}
STATEMENTS = [
    "<set v = {A}>",
    "<set box.v = {A}>[box.v]",
    "<set v>{B}<endset>",
    "<if {A}>{B}<elif {A}>{B}<else>{B}<endif>",
    "<for v in {L}>[loop.index0 ~ loop.last]{B}<else>{B}<endfor>",
    "<for key, v in ({D}).items() if {A}>[key]<if {A}><continue><endif>{B}<break><endfor>",
    "[twice({A})]",
    *["[{A}]"] * 5,
]
GAPS = ["", "", " ", "\n", "\n  ", "x \n\n\t", "\r\n", " {# note #}\n"]
PREAMBLE = (
    "{% set box = namespace(v=0) %}{% macro twice(v, gap='-') %}{{ v ~ gap ~ v }}{% endmacro %}"
)


def expression(draw, kind, depth):
    rule = draw.choice([rule for rule in RULES[kind] if depth > 0 or "{" not in rule])
    return fill(draw, rule, depth - 1)


def fill(draw, rule, depth):
    class Parts(dict):
        def __missing__(self, kind):
            return block(draw, depth - 1) if kind == "B" else expression(draw, kind, depth)

    return rule.format_map(Parts())


def block(draw, depth):
    def gap():
        return draw.choice(GAPS).replace("{", "{{").replace("}", "}}")

    def sign():
        return draw.choice(["", "", "-"])

    marks = {
        "<": lambda: gap() + "{{%" + sign() + " ",
        ">": lambda: " " + sign() + "%}}" + gap(),
        "[": lambda: gap() + "{{{{" + sign() + " ",
        "]": lambda: " " + sign() + "}}}}" + gap(),
    }
    rules = draw.choices(STATEMENTS, k=draw.randint(1, 2)) if depth > 0 else ["[v]"]
    spelt = "".join(marks[mark]() if mark in marks else mark for mark in "".join(rules))
    return fill(draw, spelt, depth)


def random_templates(count, seed=0):
    draw = random.Random(seed)
    return [PREAMBLE + block(draw, draw.randint(1, 3)) for _ in range(count)]
