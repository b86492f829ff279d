"""Prints python/src/shipped_rules.hpp: the rules of attnpos.nn as traced, so that they need no compiler."""

from attnpos import compiler, nn
from attnpos.rules import Rule
from attnpos.tracer import Argument, trace

SHIPPED: list[tuple[Rule, list[Argument | float]]] = [
    (nn.cope, [Argument("query_curve", 2)]),
    (nn.forgetting, [Argument("per_key")]),
    (nn.stick_breaking, []),
    (nn.alibi, [Argument("per_head")]),
    (nn.by_offset, [Argument("head_curve", 2), 0.0]),
    (nn.by_offset, [Argument("query_curve", 2), 0.0]),
    (nn.soft_cap, [1.0]),
]


def header() -> str:
    traces = [trace(rule, arguments) for rule, arguments in SHIPPED]
    rules = dict(compiler.definition(traced.source, traced.kinds, traced.sums) for traced in traces)
    return (
        '#pragma once\n\n#include "attnpos/kernel/rules/bound_rule.hpp"\n\n'
        "// Written by `python -m attnpos.shipped`.\n// clang-format off\n"
        + "\n".join(rules.values())
        + "\n#define ATTNPOS_SHIPPED_RULES(X)"
        + "".join(f" \\\n  X({name})" for name in rules)
        + "\n// clang-format on\n"
    )


if __name__ == "__main__":
    print(header(), end="")
