"""Prints python/src/shipped_rules.hpp: our own rules as traced, so that they need no compiler."""

import torch

from attnpos import nn
from attnpos.expression import parse
from attnpos.inputs import per_key, per_query
from attnpos.source import source_of
from attnpos.table_terms import dense_bias, dense_mask, same_document
from attnpos.tracer import trace


def header() -> str:
    q = torch.zeros(1, 1, 1, 1)
    others = [nn.forgetting(per_key(q[0])), nn.soft_cap(1.0), nn.within_slots(per_query(q[0]), per_key(q[0]), 1)]
    others += [module(q) for module in (nn.StickBreaking(), nn.ALiBi(1), nn.T5Bias(1), nn.Relative(1))]
    others += [dense_bias(q), dense_mask(q.bool()), same_document(q[0, 0].long())]
    sources = [source_of(parse(trace(term).expression)) for term in (nn.CoPE(1, 2)(q), *others)]
    return (
        '#pragma once\n\n#include "attnpos/kernel/rules/bound_rule.hpp"\n\n'
        "// Written by `python -m attnpos.shipped`.\n// clang-format off\n"
        + "\n".join(source.code for source in sources)
        + "\n#define ATTNPOS_SHIPPED_RULES(X)"
        + "".join(f" \\\n  X({source.name})" for source in sources)
        + "\n// clang-format on\n"
    )


if __name__ == "__main__":
    print(header(), end="")
