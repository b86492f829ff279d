"""Proves from which sum on a rule's score no longer depends on it, so that far keys can skip their steps."""

from collections.abc import Mapping

from attnpos.expression import Expression

NEVER_NEGATIVE = {"0", "1", "abs", "square", "sqrt", "exp", "exp2", "cosh", "sigmoid", "relu"}
IF_ALL_ARE = {"add", "mul", "minimum", "double"}


def steps_are_never_negative(expression: Expression, constants: Mapping[int, float]) -> bool:
    known: set[int] = set()
    for n in expression.step:
        name, operands = expression.lines[n]
        each = [x in known for x in operands]
        # Dividing by a zero of the wrong sign gives -inf, so only a positive constant keeps the sign.
        positive = [expression.lines[x].name == "1" or constants.get(x, 0) > 0 for x in operands]
        if (
            name in NEVER_NEGATIVE
            or (name == "number" and constants[n] >= 0)
            or (name in IF_ALL_ARE and all(each))
            or (name == "maximum" and any(each))
            or (name == "where" and all(each[1:]))
            or (name == "pow" and each[0])
            or (name == "div" and each[0] and positive[1])
            or (name == "softplus" and positive[1] and each[2])
        ):
            known.add(n)
    return expression.step[-1] in known


def saturation(expression: Expression, constants: Mapping[int, float], rows: Mapping[int, int]) -> float | None:
    """`constants` and the `rows` of the curves go by their lines."""
    if expression.sum in (None, expression.score[-1]) or not steps_are_never_negative(expression, constants):
        return None
    bound = 0.0
    for n in expression.score:
        name, operands = expression.lines[n]
        if expression.sum not in operands:
            continue
        other = operands[0] if operands[0] != expression.sum else operands[-1]
        cap = {"0": 0, "1": 1}.get(expression.lines[other].name, constants.get(other))
        if name == "read":
            bound = max(bound, rows[other] - 1)
        elif name == "minimum" and cap is not None and cap == cap:
            bound = max(bound, cap + abs(cap) * 1e-6 + 1e-6)  # at the cap itself, the gradient still passes
        else:
            return None
    return bound
