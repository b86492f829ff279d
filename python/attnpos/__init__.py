"""Fused attention with any position encoding that is a function of a pair and of a running sum."""

import importlib
import sys

import torch

from attnpos import nn
from attnpos.errors import RuleError
from attnpos.functional import attention
from attnpos.inputs import head_curve, pair_product, per_head, per_key, per_query, query_curve
from attnpos.inspection import inspect
from attnpos.kernel import Inspection
from attnpos.mods import mask_mod, score_mod
from attnpos.refusals import hide
from attnpos.rules import Rule, Term, rule
from attnpos.tiles import TileCount, count_tiles

__all__ = [
    "Inspection",
    "Rule",
    "RuleError",
    "Term",
    "TileCount",
    "attention",
    "count_tiles",
    "head_curve",
    "hide",
    "inspect",
    "mask_mod",
    "nn",
    "pair_product",
    "per_head",
    "per_key",
    "per_query",
    "query_curve",
    "rule",
    "score_mod",
]


def _on_new_child(layer: torch.nn.Module, name: str, child: torch.nn.Module | None) -> None:
    """A transformers model must not ignore an encoding, even if `attnpos.transformers` was never imported."""
    of_transformers = type(layer).__module__.startswith("transformers.")
    if name == "position_encoding" and (of_transformers or "attnpos.transformers" in sys.modules):
        importlib.import_module("attnpos.transformers.layers").on_new_child(layer, child)


torch.nn.modules.module.register_module_module_registration_hook(_on_new_child)
