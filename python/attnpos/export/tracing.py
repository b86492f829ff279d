"""Makes and calls a module once, at given sizes and options, and gives the pieces of its C++."""

from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn
from unittest import mock

import torch
from torch import Tensor

from attnpos.export.arrays import Array, Matrix
from attnpos.export.first_values import FirstValues
from attnpos.export.hooks import Hooks
from attnpos.export.modules import UserModule
from attnpos.export.operations import BATCH
from attnpos.export.recording import Recording
from attnpos.export.terms import exported_term
from attnpos.export.text import ExportError, identifier, quoted, shape
from attnpos.rules import Term
from attnpos.tracer import trace_anew


class Pieces(NamedTuple):
    """Their numbers are holes."""

    rules: str  # the structs
    rule_types: str  # for the encoding's Rules
    hook_names: str
    takes: str
    parameters: str  # the layer's members
    constructor: str  # its statements
    hooks: str
    operations: str  # PyTorch's, in their order; they show where the module takes another branch


class Call(NamedTuple):
    """How `forward` is called. The last of the calls counts."""

    batch: int = 2
    tokens: int = 5
    training: bool = True
    times: int = 1


def note_parameters(module: torch.nn.Module, first: FirstValues, recording: Recording) -> dict[str, str]:
    """Gives the statements that make each, by its member's name. A random buffer is a frozen parameter."""
    own = [*module.named_parameters(), *((name, x) for name, x in module.named_buffers() if first.is_random(x))]
    made: dict[str, str] = {}
    for name, x in own:
        if x.numel() == 0 or not x.is_floating_point():
            raise ExportError(f"the parameter {name} must hold some real numbers, but is {list(x.shape)} of {x.dtype}")
        initializer, cols = first.initializer(name, x.detach())
        member = identifier(name, made, "_")
        matrix = Matrix(f"$hook.use({member})", x.numel() // cols, cols, has_gradient=x.requires_grad)
        made[member] = f"      {member} = scope.parameter({quoted(name)}, {shape(matrix.rows, cols)}, {initializer});\n"
        made[member] += "" if x.requires_grad else f"      {member}.freeze();\n"
        recording.forbid(x.detach())
        x.data = x.detach().contiguous() + torch.rand(x.shape, dtype=x.dtype)  # a value that escapes then shows
        recording.note(x, Array(matrix, matrix.numbering()))
    return made


def note_inputs(values: Mapping[str, Any], tokens: int, recording: Recording) -> dict[str, Tensor]:
    inputs = {}
    for name in ("q", "k", "x"):
        axes = (values["width"],) if name == "x" else (values["heads"], values["head_size"])
        rows = torch.randn(BATCH.get(), tokens, *axes, requires_grad=True)
        matrix = Matrix(name, BATCH.get() * tokens, rows[0, 0].numel(), sources=frozenset(name), has_gradient=True)
        recording.note(rows, Array(matrix, matrix.numbering()))
        inputs[name] = rows if name == "x" else rows.transpose(1, 2)
    return inputs


def as_terms(returned: Any) -> list[Term]:
    terms = list(returned) if isinstance(returned, (list, tuple)) else [returned]
    for x in terms or [returned]:
        if not isinstance(x, Term):
            raise ExportError(
                f"`forward` must return a term, such as rule(per_head(t)), or a list of them; got {type(x).__name__}"
            )
    return sorted(terms, key=lambda x: not x.rule.comes_first)


def refuse_hook(*_: Any) -> NoReturn:
    raise ExportError("`register_hook` cannot be exported: the tape does not run a backward pass in Python")


def plain_numbers(module: torch.nn.Module) -> dict[str, float]:
    parts = module.named_modules()
    own = {f"{path}.{name}".lstrip("."): x for path, part in parts for name, x in vars(part).items()}
    return {name: x for name, x in own.items() if isinstance(x, (int, float))}


@mock.patch.object(Tensor, "register_hook", refuse_hook)
def trace(user: UserModule, values: Mapping[str, Any], call: Call) -> Pieces:
    """`values` has the sizes and the options."""
    BATCH.set(call.batch)
    first, recording = FirstValues(), Recording()
    with first.following():
        module = user.kind(**{name: values[name] for name in user.arguments})
    module.train(call.training)
    made = note_parameters(module, first, recording)
    inputs = note_inputs(values, call.tokens, recording)
    with torch.enable_grad(), recording:
        for earlier_calls in range(call.times):
            recording.operations.clear()
            before = plain_numbers(module) if earlier_calls else {}
            terms = as_terms(module(**{name: inputs[name] for name in user.inputs}))
            traced = [trace_anew(term) for term in terms]
    after = plain_numbers(module)
    for name in (name for name, x in before.items() if repr(after.get(name)) != repr(x)):
        raise ExportError(f"`forward` may keep no state, but it changes {name} at each call")
    names = [user.type_name + "Rule" + (str(n + 1) if len(terms) > 1 else "") for n in range(len(terms))]
    exported = [exported_term(*each, recording, values["heads"]) for each in zip(terms, traced, names, strict=True)]
    hooks = Hooks(exported)
    kinds = (", ".join([x.type_name, *(f"kernel::InputKind::{y.kind}" for y in x.inputs)]) for x in exported)
    return Pieces(
        "\n".join(x.definition for x in exported),
        ", ".join(f"RuleOf<{each}>" for each in kinds),
        "Hooks::token_features | " * bool(hooks.features) + "Hooks::score_terms",
        "places" if any(x.reads_places for x in exported) else "unused",
        "".join(f"    Parameter<Backend> {member};\n" for member in made),
        "      scope.require_causal();\n" * any(x.causal_only for x in terms) + "".join(made.values()),
        hooks.code(),
        " ".join(recording.operations),
    )
