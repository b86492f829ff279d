"""Puts an exported encoding's header together."""

import re
from collections.abc import Mapping
from typing import Any

from attnpos.export.modules import SIZES, UserModule
from attnpos.export.probes import General
from attnpos.export.text import HOLE, literal, quoted
from attnpos.export.tracing import Pieces

NAMESPACE = "from_python"
LINE_LENGTH = 116
STRIDED = """#ifndef ATTNPOS_FROM_PYTHON_STRIDED
#define ATTNPOS_FROM_PYTHON_STRIDED
/// The numbers that nested loops reach from `first` on. Each loop has a count and a step.
inline Indices strided(Index first, std::initializer_list<std::pair<Index, Index>> loops) {
  Indices all{first};
  for (const auto& [count, step] : loops) {
    Indices next;
    for (const Index start : all) {
      for (Index n = 0; n < count; ++n) next.push_back(start + n * step);
    }
    all = std::move(next);
  }
  return all;
}
#endif
"""


def member_for(name: str) -> str:
    return name if name in SIZES else name + "_option"


def size_in_scope(name: str) -> str:
    return "scope.trained_length()" if name == "trained_length" else f"scope.attention.{name}"


def with_formulas(general: General) -> tuple[Pieces, list[str]]:
    """Also the variables that they read."""
    formulas = iter(general.formulas)
    members = {name: member_for(name) for name in general.free}

    def filled(hole: re.Match[str]) -> str:
        code = next(formulas).code.format(**members)
        before, after = hole.string[: hole.start()], hole.string[hole.end() :]
        stands_alone = before.endswith(("(", "{", ", ")) and after.startswith((")", "}", ","))
        return code if stands_alone or " " not in code else f"({code})"

    used = [name for name in general.free if any(f"{{{name}}}" in x.code for x in general.formulas)]
    return Pieces(*(HOLE.sub(filled, x) for x in general.pieces)), used


def setting(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    is_number = isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63)
    return literal(value) if is_number else quoted(re.sub(" at 0x[0-9a-f]+", "", str(value)))


def requirements(general: General, values: Mapping[str, Any]) -> str:
    fixed = [name for name in SIZES if name not in general.free and not (name == "width" and general.is_tied)]
    lines = [
        f'require({size_in_scope(name)} == {values[name]}, name, " was exported with --{name.replace("_", "-")} '
        f'{values[name]}, but the layer has ", {size_in_scope(name)});'
        for name in fixed
    ]
    if general.is_tied:
        lines.append(
            "require(scope.attention.width == scope.attention.heads * scope.attention.head_size, name, "
            '" needs the width of all heads together, got ", scope.attention.width);'
        )
    return "".join(f"      {line}\n" for line in lines)


def wrapped(line: str) -> str:
    """It breaks after a comma or a semicolon that is not in a string."""
    indent = " " * (len(line) - len(line.lstrip()))
    pieces = re.split(r'(?<=[,;]) (?=(?:[^"]*"[^"]*")*[^"]*$)' if '"' in line else "(?<=[,;]) ", line.strip())
    lines = [indent + pieces[0]]
    for piece in pieces[1:]:
        if len(lines[-1]) + len(piece) < LINE_LENGTH or line.lstrip().startswith("//"):
            lines[-1] += " " + piece
        else:
            lines.append(f"{indent}    {piece}")
    return "\n".join(lines)


def header_of(user: UserModule, general: General, values: Mapping[str, Any]) -> str:
    pieces, used = with_formulas(general)
    options = [name for name in values if name not in SIZES]
    kinds = {name: "double" if isinstance(values[name], float) else "Index" for name in general.free}
    fields = "".join(f"  {kinds[name]} {name} = {setting(values[name])};\n" for name in options if name in kinds)
    settings = ", ".join(f"{{{quoted(name)}, {name if name in kinds else setting(values[name])}}}" for name in options)
    starts = ", ".join(f"{member_for(x)}({size_in_scope(x) if x in SIZES else 'options.' + x})" for x in used)
    statements = requirements(general, values) + pieces.constructor
    arguments = f"const {user.type_name}&{' options' * ('options.' in starts)}, const EncodingScope<Backend>&"
    arguments += " scope" * ("scope." in starts + statements)
    members = "".join(f"    {kinds[name]} {member_for(name)};\n" for name in used) + pieces.parameters
    blocks = [
        f"// Exported from {quoted(user.origin)} by attnpos.export.\n#pragma once\n",
        "#include <attnpos/attnpos.hpp>\n",
        f"namespace {NAMESPACE} {{\nusing namespace attnpos;\n",
        STRIDED * ("strided(" in pieces.hooks),
        pieces.rules,
        f"struct {user.type_name} {{\n{fields}"
        + "\n" * bool(fields)
        + f"  static constexpr std::string_view name = {quoted(user.name)};\n"
        + f"  static constexpr Hooks hooks = {pieces.hook_names};\n"
        + f"  static constexpr Positions takes = Positions::{pieces.takes};\n"
        + f"  using Rules = std::tuple<{pieces.rule_types}>;\n"
        + f"  Settings settings() const {{ return {{{settings}}}; }}\n" * bool(options),
        "  template <class Backend>\n  struct Layer {\n"
        + members
        + "\n" * bool(members)
        + f"    Layer({arguments})"
        + f"\n        : {starts}" * bool(starts)
        + (f" {{\n{statements}    }}\n" if statements else " {}\n"),
        pieces.hooks + "  };\n};\n",
        f"}}  // namespace {NAMESPACE}\n",
        f"using {NAMESPACE}::{user.type_name};\n",
    ]
    return "\n".join(map(wrapped, "\n".join(filter(None, blocks)).split("\n")))
