"""A module with a user's rule, however it is called, copied or saved."""

import copy
import gc
import io
import operator
import subprocess
import sys

import attnpos
import pytest
import torch
from conftest import Recorder, error
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F
from torch.utils import checkpoint


@attnpos.rule
def capped(pair, cap):
    return pair.score.clamp(max=cap)


class Layer(torch.nn.Module):
    """One rule is a bound method that reads an attribute, and the other a decorated function."""

    def __init__(self, rate=0.3):
        super().__init__()
        self.rate, self.rules = rate, [attnpos.rule(self.fading), capped]
        self.table = torch.nn.Parameter(torch.linspace(-1, 1, 20).view(5, 4).sin())

    def fading(self, pair, z):
        count = pair.running_sum(torch.sigmoid(pair.content))
        return attnpos.hide(pair.offset % 5 == 4, pair.score + z(count) - self.rate * count)

    def forward(self, x):
        terms = self.rules[0](attnpos.query_curve(x, self.table)), self.rules[1](2.5)
        return attnpos.attention(x, x.cos(), x, *terms, causal=True)


class ByHand(Layer):
    def forward(self, x):
        offset = torch.arange(x.shape[2])[:, None] - torch.arange(x.shape[2])
        content = x @ x.cos().mT / 2
        count = (content.sigmoid() * (offset >= 0)).flip(3).cumsum(3).flip(3)
        shares = (1 - (count.clamp(max=4)[..., None] - torch.arange(5)).abs()).relu()
        score = content + (shares * (x @ self.table.T)[..., None, :]).sum(4) - self.rate * count
        return score.clamp(max=2.5).masked_fill((offset < 0) | (offset % 5 == 4), -torch.inf).softmax(3) @ x


def tokens(count=11):
    return torch.randn(3, 2, count, 4, requires_grad=True)


def results(function, layer, x, **options):
    """The output and the gradients. The rate changes before the backward pass, as under a schedule."""
    y, rate = function(x), layer.rate
    layer.rate = -2.0
    gradients = torch.autograd.grad(y.sin().sum(), [x, layer.table], **options)
    layer.rate = rate
    return torch.cat([each.flatten() for each in (y, *gradients)])


def loaded(layer):
    torch.save(layer, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def copied(make):
    def journey(layer):
        twin = make(layer)
        layer.rate = 7.0
        return twin, twin

    return journey


def with_rate_of(module, layer):
    module.rate = layer.rate
    return module, module


JOURNEYS = {
    "eager": lambda layer: (layer, layer),
    "compiled": lambda layer: (torch.compile(layer, fullgraph=True), layer),
    "compiled, dynamic": lambda layer: (torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager"), layer),
    "make_fx": lambda layer: (make_fx(layer)(tokens()), layer),
    "make_fx before dispatch": lambda layer: (make_fx(layer, pre_dispatch=True)(tokens()), layer),
    "exported": lambda layer: with_rate_of(torch.export.export(layer, (tokens(),)).module(), layer),
    "exported strictly": lambda layer: with_rate_of(
        torch.export.export(layer, (tokens(),), strict=True).module(), layer
    ),
    "pickled": copied(loaded),
    "deep copy": copied(copy.deepcopy),
    "vmap": lambda layer: (lambda x: torch.vmap(layer, 1, 1)(x[None])[0], layer),
}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("name", JOURNEYS)
def test_each_journey_gives_the_dense_result(name):
    x, by_hand = tokens(), ByHand()
    function, layer = JOURNEYS[name](Layer())
    gc.collect()
    assert error(results(function, layer, x), results(by_hand, by_hand, x)) < 1e-5


def test_a_graph_of_the_gradient_has_the_forward_passs_numbers():
    x, layer, by_hand = tokens(), Layer(), ByHand()
    assert error(results(layer, layer, x, create_graph=True), results(by_hand, by_hand, x)) < 1e-5


@pytest.mark.parametrize("how", ["reentrant", "plain", "selective"])
def test_checkpointing_gives_the_dense_result(how):
    asked = set()

    def policy(_, operator, *arguments, **options):
        asked.add(operator)
        return checkpoint.CheckpointPolicy.MUST_SAVE

    options = (
        {"context_fn": lambda: checkpoint.create_selective_checkpoint_contexts(policy)} if how == "selective" else {}
    )
    x, layers = tokens(), (Layer(), ByHand())
    checkpoint.checkpoint(layers[0], x, use_reentrant=how == "reentrant", **options).sin().sum().backward()
    layers[1](x).sin().sum().backward()
    assert error(*(layer.table.grad for layer in layers)) < 1e-5
    assert (torch.ops.attnpos.attention.default in asked) == (how == "selective")


def test_an_exported_program_runs_in_a_process_that_has_other_rules(tmp_path):
    shapes = ({2: torch.export.Dim("tokens", min=2, max=999)},)
    torch.export.save(torch.export.export(Layer(), (tokens(),), dynamic_shapes=shapes), tmp_path / "layer.pt2")
    torch.save(x := tokens(30), tmp_path / "x")
    program = (
        "import attnpos, torch; other = attnpos.rule(lambda pair, z: pair.offset);"
        "torch.save(torch.export.load('layer.pt2').module()(torch.load('x')), 'y')"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)
    assert error(torch.load(tmp_path / "y"), ByHand()(x)) < 1e-5


def test_torch_func_gives_each_example_its_gradients_and_a_jacobian():
    def per_example(layer):
        def loss(table, example):
            return torch.func.functional_call(layer, {"table": table}, example[None]).sin().sum()

        gradients = torch.vmap(torch.func.grad(loss, (0, 1)), (None, 0))(layer.table.detach(), x)
        return torch.cat([each.flatten() for each in (*gradients, torch.func.jacrev(layer)(x[:1, :1, :3]))])

    x = tokens().detach()
    assert error(per_example(Layer()), per_example(ByHand())) < 1e-5


@pytest.mark.parametrize("how", ["compiled", "exported", "functionalised"])
def test_torch_func_goes_with_the_other_tools(how):
    def gradient(layer):
        return torch.func.grad(lambda x: layer(x).sin().sum())

    x = tokens().detach()
    ours = {
        "compiled": lambda: torch.compile(gradient(Layer().requires_grad_(False)), fullgraph=True, backend="aot_eager"),
        "exported": lambda: gradient(torch.export.export(Layer(), (x,)).module()),
        "functionalised": lambda: torch.func.functionalize(gradient(Layer())),
    }[how]()
    assert error(ours(x), gradient(ByHand())(x)) < 1e-5
    assert torch.vmap(Layer())(x[None][:0]).shape == (0, *x.shape)


@pytest.mark.skipif(torch.__version__ < (2, 11), reason="this PyTorch cannot follow `|`")
@pytest.mark.parametrize("kind", [int, float])
def test_a_compiled_rule_compares_with_a_number_that_changes(kind):
    class Banded:
        @attnpos.rule
        def term(self, pair, width):
            here = (pair.offset == width) + 2.0 * (width != pair.offset) + 4 * operator.lt(self.width, pair.offset)
            return attnpos.hide(
                (pair.offset > width + 1) | (-width >= pair.offset), F.tanh(pair.score) + F.sigmoid(here)
            )

    def attend(x, width, backend=None):
        return attnpos.attention(x, x, x, banded.term(width=width), causal=False, backend=backend)

    banded, x = Banded(), tokens()
    compiled = torch.compile(attend, fullgraph=True, dynamic=True, backend="aot_eager")
    for banded.width in map(kind, (2, 3, 5)):
        assert error(compiled(x, banded.width), attend(x, banded.width, "dense")) < 1e-5


def with_tangent(function, x):
    with forward_ad.dual_level():
        return function(forward_ad.make_dual(x, torch.ones_like(x)))


@pytest.mark.parametrize(
    "attempt",
    [
        with_tangent,
        lambda layer, x: with_tangent(layer.requires_grad_(False), x),
        lambda layer, x: with_tangent(torch.export.export(layer, (x,)).module().requires_grad_(False), x),
        lambda layer, x: torch.func.jvp(layer, (x,), (x,)),
        lambda layer, x: torch.func.jvp(torch.vmap(layer), (x[None],), (x[None],)),
        lambda layer, x: torch.func.jvp(torch.export.export(layer, (x,)).module(), (x,), (x,)),
        lambda layer, x: torch.compile(torch.func.jacfwd(layer), backend="aot_eager")(x),
        lambda layer, x: torch.compile(with_tangent, backend="aot_eager")(layer, x),
        lambda layer, x: torch.func.hessian(lambda x: layer(x).sum())(x),
        lambda layer, x: torch.func.grad(lambda x: torch.func.grad(lambda x: layer(x).sum())(x).sum())(x),
        lambda layer, x: torch.autograd.functional.jacobian(layer, x, vectorize=True),
    ],
)
def test_what_the_kernel_lacks_names_the_dense_backend(attempt):
    with pytest.raises(RuntimeError, match='backend="dense"'):
        attempt(Layer(), torch.randn(1, 1, 3, 4))


@pytest.mark.skipif(torch.__version__ < (2, 11), reason="this PyTorch compiles again")
def test_new_numbers_lengths_and_layers_compile_no_new_graph():
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(
        lambda layer, x: layer(x) + attnpos.attention(x, x, x, capped(9 / x.shape[2]), causal=False),
        fullgraph=True,
        dynamic=True,
        backend=counter,
    )
    graphs = set()
    for n in range(9, 21):
        x, rate = tokens(n), n / 20
        wanted = ByHand(rate)(x) + (x @ x.mT / 2).clamp(max=9 / n).softmax(3) @ x
        assert error(compiled(Layer(rate), x), wanted) < 1e-5
        graphs.add(counter.frame_count)
    assert len(graphs) == 1


def test_a_rule_may_be_made_and_changed_inside_a_compiled_function():
    def twice(x):
        for layer.rate in (0.5, -0.2):
            x = layer(x)
        return attnpos.attention(x, x, x, attnpos.rule(lambda pair: pair.score * 3)(), causal=True)

    layer, x = Layer(), tokens()
    assert error(torch.compile(twice, fullgraph=True, backend="aot_eager")(x), twice(x)) < 1e-6


# As programs have stored it.
STORED = "content; score; offset; per_head; abs 2; mul 3 4; sub 1 5; number; mul 6 7; logit 8"


def stored_call(text):
    x, slopes = torch.randn(1, 2, 5, 4), torch.rand(1, 2, 1, 1)
    fields = 0, 0, 0, text, [1], False, False, None, 0.0, None, None, None, None, None
    scores = 3 * (x @ x.mT / 2 - slopes * (torch.arange(5)[:, None] - torch.arange(5)).abs())
    return torch.ops.attnpos.attention([x, slopes], torch.tensor([0.5, 3]), *fields)[0], scores.softmax(3) @ x


def test_a_stored_expression_keeps_its_meaning_and_holds_no_code():
    assert error(*stored_call(STORED)) < 1e-5
    with Recorder() as recorder:
        Layer()(tokens())
    assert all(word.isidentifier() or word.isdecimal() for word in recorder.arguments[5].replace(";", "").split())


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (STORED.replace("abs 2", "erfinv 2"), "unknown function 'erfinv'"),
        (STORED.replace("abs 2", "abs(1); 2"), "unknown function"),
        (STORED.replace("abs 2", "abs x"), "earlier lines"),
        (STORED.replace("abs 2", "abs 9"), "earlier lines"),
        (STORED.replace("abs 2", "read 3 2"), "no curve"),
        (STORED.replace("abs 2", "number"), "3 numbers"),
        (STORED.removesuffix("; logit 8"), "result"),
    ],
)
def test_a_stored_expression_that_is_unknown_compiles_nothing(text, named, tmp_path, monkeypatch):
    monkeypatch.setenv("ATTNPOS_CACHE", str(tmp_path / "cache"))
    with pytest.raises(attnpos.RuleError, match=named):
        stored_call(text)
    assert not (tmp_path / "cache").exists()
