"""Fused attention with any position encoding that is a function of a pair and of a running sum."""

from attnpos import nn
from attnpos.errors import RuleError
from attnpos.functional import attention
from attnpos.inputs import head_curve, pair_product, per_head, per_key, per_query, query_curve
from attnpos.rules import Rule, Term, rule
from attnpos.tracer import hide

__all__ = [
    "Rule",
    "RuleError",
    "Term",
    "attention",
    "head_curve",
    "hide",
    "nn",
    "pair_product",
    "per_head",
    "per_key",
    "per_query",
    "query_curve",
    "rule",
]
