"""Mends torch.compile where it would misread a rule.

It compares an object with a dynamic number without asking the object, so `pair.offset == n` would be False. And it
does not show `F.sigmoid` and `F.tanh` to the object at all.
"""

import functools
from typing import Any

from torch.nn import functional as F

from attnpos.values import Value

MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


@functools.cache
def _mend() -> None:
    from torch._dynamo import trace_rules
    from torch._dynamo.variables import BuiltinVariable, UserFunctionVariable

    original = BuiltinVariable._comparison_with_symnode

    def compare(builtin: Any, tracer: Any, left: Any, right: Any) -> Any:
        name = builtin.fn.__name__
        for own, other, method in ((left, right, name), (right, left, MIRRORED.get(name))):
            if name in MIRRORED and isinstance(getattr(own, "value", None), Value):
                return own.call_method(tracer, f"__{method}__", [other], {})
        return original(builtin, tracer, left, right)

    BuiltinVariable._comparison_with_symnode = compare
    BuiltinVariable._binop_handlers.cache_clear()
    BuiltinVariable.call_function_handler_cache.clear()
    trace_rules.get_torch_obj_rule_map().update(dict.fromkeys((F.sigmoid, F.tanh), UserFunctionVariable))


def mend_compiler() -> None:
    _mend()


# The compiler then runs it, and does not trace it. torch.compiler.assume_constant_result would import the compiler.
mend_compiler._dynamo_marked_constant = True  # type: ignore[attr-defined]
