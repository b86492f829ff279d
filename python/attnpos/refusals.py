"""What a rule may hold, but not compute with."""

from typing import Any, ClassVar, NoReturn

from attnpos.errors import RuleError


class NoNumber:
    """Refuses arithmetic with its `advice`."""

    advice: ClassVar[str]

    def refuse(self, *_: Any) -> NoReturn:
        raise RuleError(self.advice)

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> NoReturn:
        raise RuleError(cls.advice)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self.refuse()

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = refuse
    __neg__ = __pow__ = __lt__ = __le__ = __gt__ = __ge__ = __float__ = refuse
    __and__ = __or__ = __invert__ = __matmul__ = refuse


class Hidden(NoNumber):
    advice = "what `hide` gives can only be returned, or hidden further"

    def __init__(self, condition: Any, score: Any) -> None:
        self.condition, self.score = condition, score


def hide(condition: Any, score: Any) -> Hidden:
    """Where the condition holds, the pair gets no weight, and later rules do not see it."""
    return Hidden(condition | score.condition, score.score) if isinstance(score, Hidden) else Hidden(condition, score)
