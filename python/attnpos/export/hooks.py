"""Writes the matrices that a module's terms need as the hooks of a C++ layer."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from attnpos.export.arrays import Matrix, derived
from attnpos.export.terms import ExportedTerm
from attnpos.export.text import whole

OPERAND = re.compile(r"\$(\d)")
LONGEST_INLINED = 60


def is_one_piece(code: str) -> bool:
    """It needs no brackets as an operand."""
    depth = 0
    for letter in code:
        depth += (letter in "({[") - (letter in ")}]")
        if depth == 0 and letter in " -":
            return False
    return True


class Body:
    """The statements of one hook. A short value that serves once stands where it is used."""

    def __init__(self, hook: str, results: Sequence[Matrix]) -> None:
        self.hook = hook
        self.statements: list[str] = []
        self._codes: dict[Matrix, str] = {}
        self._uses: Counter[Matrix] = Counter()
        for x in results:
            self._count(x)

    def _count(self, x: Matrix) -> None:
        self._uses[x] += 1
        if self._uses[x] == 1:
            for number in OPERAND.findall(x.code):
                self._count(x.operands[int(number)])

    def filled(self, code: str, operands: Sequence[Matrix]) -> str:
        def operand(found: re.Match[str]) -> str:
            own = self.code_of(operands[int(found[1])])
            is_argument = code[: found.start()].endswith(("(", ", ")) and code[found.end() :].startswith((",", ")"))
            return own if is_argument or is_one_piece(own) else f"({own})"

        return OPERAND.sub(operand, code.replace("$hook", self.hook))

    def code_of(self, x: Matrix) -> str:
        if x not in self._codes:
            code = self.filled(x.code, x.operands)
            # Only the shape of the code decides, since its numbers differ from size to size.
            is_long = len(re.sub("\x02.*?\x03", "n", code)) > LONGEST_INLINED
            if (self._uses[x] > 1 or is_long) and not code.replace(".", "").isidentifier():
                self.statements.append(f"const auto t{len(self.statements) + 1} = {code};")
                code = f"t{len(self.statements)}"
            self._codes[x] = code
        return self._codes[x]

    def function(self, head: str, result: str) -> str:
        return "\n      ".join([f"    {head} const {{", *self.statements, f"return {result};"]) + "\n    }\n"


def replacing(replacement: Callable[[Matrix], Matrix | None]) -> Callable[[Matrix], Matrix]:
    known: dict[Matrix, Matrix] = {}

    def visit(x: Matrix) -> Matrix:
        if x not in known:
            known[x] = replacement(x) or (derived(x.code, x.rows, x.cols, *map(visit, x.operands)) if x.sources else x)
        return known[x]

    return visit


class Hooks:
    """What is made from x alone becomes the layer's features, which a cache keeps. All else is made for the terms."""

    def __init__(self, terms: Sequence[ExportedTerm]) -> None:
        self.features: list[Matrix] = []
        given = [x for term in terms for each in term.inputs for x in each.matrices]
        for x, _ in given:
            replacing(self._note_feature)(x)
        self._keys = Matrix("in.plain_keys()", 0, 0)
        for_role = {role: replacing(self._source_for(role)) for role in ("queries", "keys", "")}
        self._in_hook = {(x, role): for_role[role](x) for x, role in given}
        self._body = Body("in", [self._in_hook[x] for x in given])
        self._terms = [self._call(term) for term in terms]

    def _note_feature(self, x: Matrix) -> Matrix | None:
        if x.sources == {"x"} and x not in self.features:
            self.features.append(x)
        return x if x.sources == {"x"} else None

    def _source_for(self, role: str) -> Callable[[Matrix], Matrix | None]:
        def source(x: Matrix) -> Matrix | None:
            if x in self.features:
                own = Matrix("in.query_features()" if role == "queries" else "in.features", 0, 0)
                first = sum(earlier.cols for earlier in self.features[: self.features.index(x)])
                code = f"slice($0, 0, {whole(first)}, {{$0.rows(), {whole(x.cols)}}})"
                return own if len(self.features) == 1 else derived(code, x.rows, x.cols, own)
            if x.code == "q":
                return Matrix("in.queries", 0, 0)
            if x.code != "k":
                return None
            code = "repeat_columns($0, in.attention.heads / in.attention.kv_heads, in.attention.head_size)"
            keys = derived(code, x.rows, x.cols, self._keys)
            return derived("in.at_queries($0)", x.rows, x.cols, keys) if role == "queries" else keys

        return source

    def _call(self, term: ExportedTerm) -> str:
        inputs = (self._body.filled(x.code, [self._in_hook[y] for y in x.matrices]) for x in term.inputs)
        return f"score_rule({', '.join([term.type_name + '{' + ', '.join(term.members) + '}', *inputs])})"

    def code(self) -> str:
        head = "Terms<Backend> score_terms([[maybe_unused]] const ScoreInputs<Backend>& in)"
        uses_hook = "in." in "".join([*self._body.statements, *self._terms])
        terms = self._body.function(
            head.replace("[[maybe_unused]] ", "") if uses_hook else head, f"{{{', '.join(self._terms)}}}"
        )
        if not self.features:
            return terms
        together = self.features[0]
        for x in self.features[1:]:
            together = derived("join_columns($0, $1)", 0, 0, together, x)
        body = Body("tokens", [together])
        result = body.code_of(together)
        name = " tokens" if "tokens." in "".join([*body.statements, result]) else ""
        head = f"Tensor<Backend> token_features(const Tensor<Backend>& x, const Tokens<Backend>&{name})"
        return f"{body.function(head, result)}\n{terms}"
