from typing import NamedTuple


class Problem(NamedTuple):
    """A call of `attention` as plain data: the operators' arguments, which python/src/binding.hpp reads by name.

    Beside it go a list of tensors, and one of numbers: the scale, and then those of each rule. A field for a tensor
    holds its place in that list, so one that serves twice gets one gradient. A rule's tensor has four axes, or those
    that `inputs.AXES` names.
    """

    queries: int
    keys: int
    values: int
    rules: str  # an expression on each line
    inputs: list[int]  # of the rules, in their order; a product has two
    causal: bool
    masks_queries: bool
    window: int | None
    dropout_p: float
    sink: int | None
    key_mask: int | None
    key_lengths: int | None
    cu_seqlens: int | None
    dropout_keys: int | None  # random bits for each query


TYPE_NAMES = {int: "int", int | None: "int?", list[int]: "int[]", str: "str", bool: "bool", float: "float"}
# The window may follow a dynamic shape.
SCHEMA = ", ".join(
    f"{'SymInt?' if name == 'window' else TYPE_NAMES[kind]} {name}" for name, kind in Problem.__annotations__.items()
)
