"""Every function that a rule may use, against torch's values and slopes, on each kind of lanes."""

import ctypes
import functools
import itertools
import math
import subprocess
from pathlib import Path

import attnpos
import pytest
import torch
from attnpos import compiler, expression, source, tracer
from attnpos.forms import FORMS
from attnpos.functions import FUNCTIONS
from torch.nn import functional as F

ROOT = Path(__file__).resolve().parents[2]


def torchs(name):
    if name.startswith("special_"):
        return getattr(torch.special, name.removeprefix("special_"))
    return F.logsigmoid if name == "log_sigmoid" else getattr(torch, name, None) or getattr(F, name)


def from_the_table(name):
    """So a new entry is tested with no word here."""
    entry = FUNCTIONS[name]
    if name in ("double", "detach"):
        return lambda x: getattr(x, name)()
    count = len(entry.parameters) - len(entry.defaults)

    def function(a, b, c):
        return torchs(name)(*[x > 1 if n < entry.conditions else x for n, x in enumerate((a, b, c)[:count])])

    return [lambda a: function(a, a, a), lambda a, b: function(a, b, b), function][count - 1]


CASES = {name: from_the_table(name) for name in FUNCTIONS} | {
    "add alpha": lambda a, b: torch.add(a, b, alpha=2),
    "add bools": lambda a, b: (a > 1) + (b > 1),
    "sub alpha": lambda a, b: a.sub(other=b, alpha=0.5),
    "mul bools": lambda a, b: ~((a > 1) * (b > 1)),
    "div trunc": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
    "div floor": lambda a, b: a.div(b, rounding_mode="floor"),
    "div number": lambda a: torch.floor(a / 41),
    "remainder number": lambda a: a % 86400,
    "floor_divide number": lambda a: 7 // a,
    "pow square": lambda a: a**2,
    "pow cube": lambda a: a**3,
    "pow number": lambda a: 10**a,
    "where bools": lambda a, b: torch.where(a > 1, b > 1, b < 0) | (a == 3),
    "masked_fill": lambda a, b: a.masked_fill(b > 1, -math.inf),
    "masked_fill bools": lambda a, b: (a > 1).masked_fill(b > 1, 3),
    "min": lambda a, b: torch.min(a, b),
    "max": lambda a, b: a.max(b),
    "maximum bools": lambda a, b: torch.maximum(a > 1, b > 1) ^ torch.minimum(a > 2, b > 2),
    "clamp": lambda a, b, c: torch.clamp(a, b, c),
    "clip": lambda a: a.clip(max=2.5),
    "clamp_min": lambda a: a.clamp_min(min=-3),
    "clamp_max": lambda a: a.clamp_max(0),
    "bitwise_and": lambda a, b: (a > 1) & (b > 1) & True,
    "bitwise_or": lambda a, b: torch.bitwise_or(a > 1, b > 1) | False,
    "bitwise_xor": lambda a, b: (a > 1) ^ (b > 1),
    "bitwise_not": lambda a: ~(a > 1),
    "sign bools": lambda a: (a > 1).sign() + torch.add(a > 2, a > 3, alpha=2),
    "bitwise_left_shift": lambda a: (a > 1).long() << 3,
    "bitwise_right_shift": lambda a: 12 >> (a > 1).int(),
    "long": lambda a: torch.where(a.abs() < 1e6, a, 0).long(),
    "int": lambda a: (a > 1).int() * 2,
    "to": lambda a: (a > 1).to(a.device, a.dtype),
    "clone in place": lambda a: a.clone().mul_(2).clamp_(max=3),
    "clone": lambda a: a.clone(),
    "new_full": lambda a: a.new_full((), 2.5) + a,
    "new_zeros": lambda a: a.new_zeros((), dtype=torch.bool) | (a > 1),
    "new_ones": lambda a: a.new_ones(()) - a,
    "new_tensor": lambda a: a.new_tensor(3) * a,
    "bool": lambda a: a.bool(),
    "float": lambda a: (a > 1).float() + (a > 2).float(),
    "full_like": lambda a: torch.full_like(a, 2.5),
    "zeros_like": lambda a: torch.zeros_like(a),
    "ones_like": lambda a: torch.ones_like(a > 1) + (a > 2),
    "softplus options": lambda a: F.softplus(a, beta=0.5, threshold=1),
    "leaky_relu options": lambda a: F.leaky_relu(a, 0.25),
    "elu options": lambda a: F.elu(a, alpha=0.5),
    "hardtanh options": lambda a: F.hardtanh(a, -3, max_val=41),
}
# These must have torch's very bits. The others may be a few last bits off, but not at a whole number.
ROUNDED = {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logaddexp", "pow", "rsqrt", "lerp", "elu", "sqrt"}
ROUNDED |= {"sin", "cos", "tan", "sinh", "cosh", "atan", "erf"}
QUICK = {"exp", "sigmoid", "log_sigmoid", "softplus", "tanh", "silu", "mish", "logaddexp"}
EXPONENTIAL = QUICK | {"expm1", "elu", "sinh", "cosh"}
# torch finds their slopes by a difference from 1, or they vanish as fast.
BY_DIFFERENCE = {"tanh", "sigmoid", "silu", "mish", "softsign", "expm1", "lerp", "erf"}

SETS = list(compiler.FLAGS)[: list(compiler.FLAGS).index(compiler.INSTRUCTION_SET) + 1]
LANES = {f"float {each}": ("cpu::Vector<float>", each) for each in SETS}
LANES |= {"double": ("cpu::Vector<double>", SETS[-1])}
LANES |= {"float on a GPU": ("OneLane<float>", "plain"), "quick on a GPU": ("QuickLane", "plain")}


def traced(function):
    inputs = [attnpos.per_head(torch.zeros(1))] * function.__code__.co_argcount
    text, numbers, _ = tracer.trace(attnpos.rule(lambda pair, *x: function(*x))(*inputs))
    parsed = expression.parse(text)
    return parsed, *([numbers[parsed.numbers[n]] for n in each] for each in (parsed.constants, parsed.wholes))


@pytest.fixture(scope="module", params=LANES)
def lanes(request, tmp_path_factory):
    """The name of the lanes, and a library with all cases on them."""
    vector, instruction_set = LANES[request.param]
    scalar = "double" if request.param == "double" else "float"
    sources = [source.source_of(traced(function)[0]) for function in CASES.values()]
    code = '#include "lanes.hpp"\nusing namespace attnpos;\n' + "".join(dict(sources).values())
    for n, rule in enumerate(sources):
        code += f'extern "C" {{ auto* case{n} = testing::evaluate<detail::{vector}, {rule.name}<{scalar}>>; }}\n'
    library = tmp_path_factory.mktemp("lanes") / "cases.so"
    flags = ["-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility-inlines-hidden", *compiler.FLAGS[instruction_set]]
    flags += [f"-I{ROOT / folder}" for folder in ("python/tests", "tests/emulation", "include")]
    command = [*compiler.find_compiler(), *flags, "-x", "c++", "-", "-o", library]
    subprocess.run(command, input=code, text=True, check=True)
    return request.param, ctypes.CDLL(str(library))


@functools.cache
def points(dtype, count):
    limits, draw = torch.finfo(dtype), torch.Generator().manual_seed(1)
    sizes = [0, limits.tiny, 1e-8, 0.5, 1, 1.5, 2, 3, 41, 1e9, limits.max / 4, math.inf]
    if count < 3:
        sizes += [1e-30, 1e-6, 0.1, 0.25, 0.49999997, 2.5, 4, 7, 10, 20, 21, 49, 86400, 5000001, 1700006100, 1e30]
    if count < 2:
        sizes += [*range(130), *(10.0**n for n in range(-10, 11)), *(2.0**n for n in range(-60, 61))]
        sizes += [2**24 - 1, 88.5, 88.7, 89.3, 709.5, 709.7, 710.3, math.pi / 2, math.pi, limits.tiny / 8]
    values = [math.nan, *(sign * size for size in sizes for sign in (1.0, -1.0))]
    rows = [*itertools.product(values, repeat=count)]
    if count == 2:
        rows += [(n * m, n) for n in range(1, 200) for m in (1, -3, 7)] + [(n, m) for n in range(12) for m in range(7)]
    drawn = torch.randn(2000 + -len(rows) % 16, count, generator=draw, dtype=dtype)
    drawn *= 4 ** torch.randn(drawn.shape, generator=draw, dtype=dtype)
    return torch.cat([torch.tensor(rows, dtype=dtype), drawn]).T.contiguous()


def by_torch(function, operands):
    """The value, and the slopes. Strided tensors miss torch's vector loops, whose `%` fails for huge quotients."""
    leaves = [x.repeat_interleave(2)[::2].requires_grad_() for x in operands]
    value = function(*leaves)
    try:
        slopes = torch.stack(torch.autograd.grad(value.sum(), leaves, materialize_grads=True))
    except RuntimeError:  # of a condition, and of `//`
        slopes = torch.zeros_like(operands)
    return value.detach().double(), slopes.double()


def agree(ours, wanted, allowed):
    return (ours == wanted) | (ours.isnan() & wanted.isnan()) | (((ours - wanted).abs() <= allowed) & wanted.isfinite())


@pytest.mark.parametrize("name", CASES)
def test_values_and_slopes_are_torchs(name, lanes):
    kind, library = lanes
    function, dtype = CASES[name], torch.float64 if kind == "double" else torch.float32
    operands, limits = points(dtype, function.__code__.co_argcount), torch.finfo(dtype)
    _, constants, wholes = traced(function)
    members = torch.tensor(wholes, dtype=torch.int64).view(dtype), torch.tensor([*constants, 0, 0], dtype=dtype)
    given = [torch.cat(members), F.pad(operands, (0, 0, 0, 3 - len(operands)))]
    found = torch.empty(4, operands.shape[1], dtype=dtype)
    evaluate = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_ssize_t).in_dll(
        library, f"case{list(CASES).index(name)}"
    )
    evaluate(*(x.data_ptr() for x in (*given, found)), operands.shape[1])
    value, slopes = found[0].double(), found[1 : 1 + len(operands)].double()

    def check(what, ours, wanted, good):
        wrong = (~good).nonzero()[:6, -1]
        assert not len(wrong), (
            f"{name}: {what} at {operands.T[wrong].tolist()}: {ours[wrong].tolist()}, {wanted[wrong].tolist()}"
        )

    family = name.split()[0]
    wanted, wanted_slopes = by_torch(function, operands)
    precise = by_torch(function, operands.double())[0]
    # An exponential's argument is itself rounded, and results below the least normal number may be 0.
    growth = 1 + operands.abs().sum(0).nan_to_num().clamp(max=800).double() / 8 * (family in EXPONENTIAL)
    precision = (
        2e-3 if kind.startswith("quick") and family in QUICK else (16 if kind == "double" else 6) * limits.eps * growth
    )
    underflow = 2 * limits.tiny * (1 + 800 * (family in ("silu", "mish", "softplus")))
    if family in ROUNDED | QUICK:
        whole = (precise == precise.round()) & (precise.abs() <= 2**24) & (precise == wanted)
        sums = operands[:2].abs().sum(0) * (1 + operands[-1].abs()) if family == "lerp" else family == "logaddexp"
        whole &= family != "lerp" and not (kind == "double" and family in ("expm1", "elu"))  # -1 by rounding
        allowed = torch.where(whole, 0, precision * (wanted.abs() + sums)) + underflow
        check("the value", value, wanted, agree(value, wanted, allowed) | agree(value, precise.to(dtype), allowed))
    else:
        check("the value", value, wanted, agree(value, wanted, 0))

    # At a kink, the slope of either side will do. Where torch's own is NaN, there is nothing to agree with.
    sides = [wanted_slopes]
    for n, towards in itertools.product(range(len(operands)), (-math.inf, math.inf)):
        moved = operands.clone()
        moved[n] = moved[n].nextafter(torch.tensor(towards, dtype=dtype))
        sides.append(by_torch(function, moved)[1])
    sides.append(by_torch(function, operands.double())[1].to(dtype).double())
    absolute = 2 * precision * (family in BY_DIFFERENCE) + 16 * limits.tiny
    subnormal = ((operands != 0) & (operands.abs() < limits.tiny)).any(0)
    for n, ours in enumerate(slopes):
        good = torch.stack([agree(ours, x[n], 2 * precision * x[n].abs() + absolute) for x in sides]).any(0)
        check(f"slope {n}", ours, wanted_slopes[n], good | wanted_slopes[n].isnan() | wanted.isnan() | subnormal)


def test_every_function_form_and_spelling_has_its_case():
    assert {name.split()[0] for name in CASES} == {*FUNCTIONS, *FORMS}
    for name, entry in FUNCTIONS.items():
        assert name in [line.name for line in traced(CASES[name])[0].lines]
        for spelling in entry.spellings:
            one, two = (lambda a, f=spelling: torchs(f)(a)), (lambda a, b, f=spelling: torchs(f)(a, b))
            function = (lambda a: one(a)) if len(entry.parameters) == 1 else lambda a, b: two(a, b)  # noqa: B023
            assert traced(function)[0] is traced(CASES[name])[0]
            operands = torch.rand(len(entry.parameters), 9) - 0.3
            assert torch.equal(function(*operands), CASES[name](*operands))
