"""Mends torch.compile where it would misread a rule.

It compares an object with a dynamic number without asking the object, so `pair.offset == n` would be False. And it
does not show `F.sigmoid` and `F.tanh` to the object at all, nor a tensor that the object indexes.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from torch.compiler import is_dynamo_compiling
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from attnpos.forms import call
from attnpos.tables import as_tuple
from attnpos.values import Value

AnyFunction = TypeVar("AnyFunction", bound=Callable[..., Any])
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


def not_traced(function: AnyFunction) -> AnyFunction:
    """The compiler runs it, and keeps the result. torch.compiler.assume_constant_result would import the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@not_traced
def mend_compiler() -> None:
    _mend()


class ShowsValues(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if any([isinstance(x, Value) for argument in arguments for x in as_tuple(argument)]):
            return call(function.__name__, arguments, options or {})
        return function(*arguments, **options or {})


def call_with_values(function: Callable[..., Any], *arguments: Any) -> Any:
    if not is_dynamo_compiling():
        return function(*arguments)
    mend_compiler()
    with ShowsValues():
        return function(*arguments)
