"""Writes an expression as the C++ struct that a user would have written."""

import functools
from typing import NamedTuple

from attnpos.cache import digest
from attnpos.expression import ENTRIES, PAIR_FIELDS, Expression
from attnpos.functions import ALL_FUNCTIONS

CODES = {name: function.code for name, function in ALL_FUNCTIONS.items()} | {
    "read": "{0}({1})",
    "hide": "hide({0}, {1})",
}
CODES |= {name: "{0}(" + ", ".join(f"{{{n}}}" for n in range(1, count)) + ")" for name, count in ENTRIES.items()}
LEAVES = {name: f"pair.{name}" for name in PAIR_FIELDS} | {"0": "number(0)", "1": "number(1)"}
LEAVES |= {"whole_0": "decltype(pair.head){0}", "whole_1": "decltype(pair.head){1}"}


class Source(NamedTuple):
    name: str  # of a BoundRule that takes the scalar. Its members are the wholes, and then the constants or a 0
    code: str


def member_function(expression: Expression, head: str, needed: list[int]) -> str:
    names = {n: f"in{place}" for place, n in enumerate(expression.inputs)}
    names |= {n: f"number(constants[{place}])" for place, n in enumerate(expression.constants)}
    names |= {n: f"decltype(pair.head){{wholes[{place}]}}" for place, n in enumerate(expression.wholes)}
    body = ["[[maybe_unused]] const auto number = [](S x) { return decltype(pair.offset)(x); };"]
    for n in needed:
        name, operands = expression.lines[n]
        if name in CODES:
            names[n] = f"v{len(body)}"
            body.append(f"const auto {names[n]} = {CODES[name].format(*(names[x] for x in operands))};")
        elif n not in names:
            names[n] = "sum" if n == expression.sum else LEAVES[name]
    inputs = "".join(f", [[maybe_unused]] auto in{place}" for place in range(len(expression.inputs)))
    lines = [f"  ATTNPOS_HOST_DEVICE auto {head}{inputs}) const {{", *body, f"return {names[needed[-1]]};"]
    return "\n    ".join(lines) + "\n  }\n"


@functools.lru_cache(maxsize=1024)
def source_of(expression: Expression) -> Source:
    if expression.sum is None:
        members = member_function(expression, "score(auto pair", expression.score)
    else:
        members = member_function(expression, "step(auto pair", expression.step)
        members += member_function(expression, "score(auto pair, auto sum", expression.score)
        if expression.lines[expression.sum].name == "exclusive_sum":
            members += "  static constexpr bool exclusive = true;\n"
    if not expression.softmax:
        members += "  static constexpr auto weights = attnpos::Weights::exp;\n"
    if expression.wholes:
        members += f"  std::int64_t wholes[{len(expression.wholes)}];\n"
    members += f"  S constants[{len(expression.constants) or 1}];\n"

    kinds = "".join(f", attnpos::kernel::InputKind::{expression.lines[n].name}" for n in expression.inputs)
    name = "Rule" + digest(members, kinds)
    bound = f"attnpos::detail::rules::BoundRule<{name}Struct<S>, {str(expression.sum is not None).lower()}{kinds}>"
    return Source(
        name, f"template <class S>\nstruct {name}Struct {{\n{members}}};\ntemplate <class S>\nusing {name} = {bound};\n"
    )
