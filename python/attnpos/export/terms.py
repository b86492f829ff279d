"""Writes a traced term as a C++ rule, and arranges its tensors as the tape's inputs."""

import inspect
from typing import NamedTuple

import torch
from torch import Tensor

from attnpos.export.arrays import MIXES_TOKENS, Array, Matrix, TokenOrder, arranged, with_columns
from attnpos.export.operations import BATCH
from attnpos.export.recording import Recording
from attnpos.export.text import ExportError, identifier, real, whole
from attnpos.expression import ENTRIES, PAIR_WHOLES, Expression, parse
from attnpos.inputs import TABLES, Input
from attnpos.rules import Term
from attnpos.source import CODES, LEAVES
from attnpos.tracer import Traced

# A layer's tokens lie in its views as they lie in their sequence.
PLACES = LEAVES | {"query_row": "pair.query", "key_row": "pair.key"}
# A rule's argument may not hide these.
TAKEN = {
    "pair",
    "sum",
    "number",
    "joined",
    *(code.split("(")[0] for code in CODES.values()),
    "where",
    "abs",
    "softplus",
    "sigmoid",
}
JOINED = """// Two indices as one. The second may count from its end, and outside its axis it stays outside the table.
    const auto joined = [](auto first, auto second, auto length) {
      return where(second < -length || second >= length, std::int64_t{1} << 40, first * length + second % length);
    };"""


class RuleInput(NamedTuple):
    kind: str
    code: str  # with $0 and $1 for its matrices
    matrices: list[tuple[Matrix, str]]  # each with whose rows it has: "queries", "keys" or nobody's


class ExportedTerm(NamedTuple):
    type_name: str
    definition: str
    members: list[str]  # their values
    inputs: list[RuleInput]
    reads_places: bool


def by_token(x: Array, what: str, role: str, heads: int | None = None) -> tuple[Matrix, str]:
    """Of `[batch, heads, tokens, ...]`."""
    if not x.by_token:
        raise ExportError(f"{what} is made from none of q, k and x; use per_head, or the pair's own numbers")
    if role == "keys" and "q" in x.matrix.sources:
        raise ExportError(f"{what} is made from q, which a cache does not keep; make it from k or x")
    entries = x.entries.expand(-1, heads, -1, -1) if heads and x.entries.shape[1] == 1 else x.entries
    rows = x.at(entries.transpose(1, 2))
    batch = BATCH.get()
    if rows.entries.shape[:2] != (batch, x.matrix.rows // batch):
        raise ExportError(
            f"{what} must be [batch, heads, tokens, ...], but is {list(x.entries.shape)} for {batch} sequences of "
            f"{x.matrix.rows // batch} tokens"
        )
    try:
        order = TokenOrder(torch.arange(x.matrix.rows).view(batch, -1), x.matrix.rows)
        return with_columns(x.matrix, order.columns_of(rows)), role
    except ExportError:
        raise ExportError(f"{what} cannot be exported: {MIXES_TOKENS}") from None


def fixed(x: Array, what: str, entries: Tensor) -> tuple[Matrix, str]:
    if x.by_token:
        raise ExportError(f"{what} is made from q, k or x; give such numbers through per_query or per_key")
    return arranged(x.matrix, entries), ""


def rule_input(given: Input, recording: Recording, heads: int) -> RuleInput:
    kind, what = given.kind, f"{given.kind}'s tensor"
    first, *others = map(recording.result, given.tensors)
    if kind in ("per_query", "per_key"):
        return RuleInput(kind, kind + "($0)", [by_token(first, what, "keys" if kind == "per_key" else "queries")])
    if kind in ("per_head", "head_curve"):
        entries = first.entries[None] if kind == "per_head" else first.entries.T
        return RuleInput(kind, kind + "($0)", [fixed(first, what, entries)])
    (second,) = others
    if kind == "pair_product":
        other = by_token(second, "pair_product's b", "keys")
    else:
        table = second.entries if second.entries.ndim == 2 else second.entries.transpose(0, 1).flatten(1)
        other = fixed(second, "query_curve's table", table)
    return RuleInput(kind, f"{kind}($0, $1, {real(given.scale)})", [by_token(first, what, "queries", heads), other])


class RuleWriter:
    def __init__(self, term: Term, traced: Traced, recording: Recording, heads: int) -> None:
        self.expression: Expression = parse(traced.expression)
        lines, used = self.expression.lines, sorted({*self.expression.score, *self.expression.step})
        self.reads = {lines[n].name for n in used}
        if self.reads & {"batch", "sequence"}:
            raise ExportError(
                f"{term.rule.name} reads the batch, which an encoding does not know; use per_query and per_key"
            )
        self.names: dict[int, str] = {}  # of lines
        self.members: dict[str, str] = {}  # their values, by their declarations
        self.inputs: dict[str, RuleInput] = {}  # by their names

        named = [
            (name, x) for name, x in zip(argument_names(term), term.arguments, strict=True) if isinstance(x, Input)
        ]
        for n, (name, given) in zip(self.expression.inputs, named, strict=False):
            self.names[n] = self.add_input(name, rule_input(given, recording, heads))
        for n in self.expression.constants:
            self.names[n] = f"number({self.add_member('double', real(traced.numbers[self.expression.numbers[n]]))})"
        for n in self.expression.wholes:
            self.names[n] = self.whole_member(int(traced.numbers[self.expression.numbers[n]]))
        tables = dict(zip((n for n in self.expression.inputs if lines[n].name in TABLES), traced.tables, strict=True))
        self.entries: dict[int, str] = {}  # the code of each line that reads a table
        readings: dict[tuple[int, ...], str] = {}
        for n in used:
            if lines[n].name in ENTRIES:
                if lines[n].operands not in readings:
                    readings[lines[n].operands] = self.table_entry(tables[lines[n].operands[0]], recording)
                self.entries[n] = readings[lines[n].operands]

    def add_input(self, name: str, given: RuleInput) -> str:
        own = identifier(name, {*TAKEN, *self.inputs}, "" if name.isalpha() or "_" in name else "_")
        self.inputs[own] = given
        return own

    def add_member(self, kind: str, value: str) -> str:
        name = f"number_{len(self.members) + 1}_"
        self.members[f"{kind} {name};"] = value
        return name

    def whole_member(self, value: int) -> str:
        return f"decltype(pair.head){{{self.add_member('std::int64_t', whole(value))}}}"

    def table_entry(self, table: Tensor, recording: Recording) -> str:
        """The tape's tables are matrices of real numbers, so each reading is an input of its own."""
        if not table.is_floating_point() and table.numel() and int(table.long().abs().max()) > 2**24:
            raise ExportError(f"a table of whole numbers holds {int(table.abs().max())}, which a float would round")
        array = recording.result(table)
        entries = array.entries.reshape(-1, table.shape[-1] if table.ndim else 1)
        name = self.add_input("table", RuleInput("indexed", "indexed($0)", [fixed(array, "a table", entries)]))
        row = "{1}" if table.ndim > 1 else "0"
        for axis in range(1, table.ndim - 1):
            length = self.whole_member(table.shape[axis]).replace("{", "{{").replace("}", "}}")
            row = f"joined({row}, {{{axis + 1}}}, {length})"
        entry = f"{name}({row}, {f'{{{table.ndim}}}' if table.ndim else 0})"
        return entry if table.is_floating_point() else f"whole({entry})"

    def function(self, head: str, needed: list[int]) -> str:
        names, body = dict(self.names), []
        values: dict[str, str] = {}  # by their code
        for n in needed:
            name, operands = self.expression.lines[n]
            if name in CODES:
                code = self.entries.get(n, CODES[name]).format(*(names.get(x) for x in operands))
                if code not in values:
                    values[code] = f"v{len(values) + 1}"
                    body.append(f"const auto {values[code]} = {code};")
                names[n] = values[code]
            elif n not in names and name not in TABLES:
                names[n] = "sum" if n == self.expression.sum else PLACES[name]
        result = names[needed[-1]]
        if body and body[-1].startswith(start := f"const auto {result} = "):
            result = body.pop().removeprefix(start).removesuffix(";")
        text = "\n    ".join([*body, f"return {result};"])
        if "joined(" in text:
            text = f"{JOINED}\n    {text}"
        if "number(" in text:
            text = f"const auto number = [](double x) {{ return decltype(pair.offset)(x); }};\n    {text}"
        words = set("".join(x if x.isalnum() or x == "_" else " " for x in text).split())
        arguments = ["pair", *["sum"] * (head == "score" and self.expression.sum is not None), *self.inputs]
        listing = ", ".join(f"auto {x}" if x in words else f"auto /*{x}*/" for x in arguments)
        return f"  ATTNPOS_HOST_DEVICE auto {head}({listing}) const {{\n    {text}\n  }}\n"

    def definition(self, type_name: str) -> str:
        expression, parts = self.expression, [f"  {member}\n" for member in self.members]
        if expression.sum is not None and expression.lines[expression.sum].name == "exclusive_sum":
            parts.append("  static constexpr bool exclusive = true;\n")
        if not expression.softmax:
            parts.append("  static constexpr Weights weights = Weights::exp;\n")
        if expression.sum is not None:
            parts.append(self.function("step", expression.step))
        return f"struct {type_name} {{\n{''.join(parts)}{self.function('score', expression.score)}}};\n"


def argument_names(term: Term) -> list[str]:
    count = len(term.arguments) - len(term.keywords)
    own = list(inspect.signature(term.rule.function).parameters)[1:] if count else []
    return [*(own[n] if n < len(own) else "input" for n in range(count)), *term.keywords]


def exported_term(term: Term, traced: Traced, type_name: str, recording: Recording, heads: int) -> ExportedTerm:
    writer = RuleWriter(term, traced, recording, heads)
    if len(writer.inputs) > 8:
        raise ExportError(f"{term.rule.name} has over 8 inputs, where each reading of a table counts; split it in two")
    reads_places = bool(writer.reads & {"offset", *PAIR_WHOLES} - {"head"})
    return ExportedTerm(
        type_name,
        writer.definition(type_name),
        list(writer.members.values()),
        list(writer.inputs.values()),
        reads_places,
    )
