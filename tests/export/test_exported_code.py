"""The exported C++ against the module itself on the dense backend, which shares no code with it."""

import os
import subprocess
from pathlib import Path

import attnpos
import pytest
import torch
from attnpos.export.header import header_of
from attnpos.export.modules import UserModule
from attnpos.export.probes import Prober

HERE = Path(__file__).parent
BUILD = Path(os.environ["ATTNPOS_BUILD_DIR"])
EXPORTED_AT = {"width": 32, "heads": 4, "head_size": 8, "trained_length": 128}
OTHER_SIZES = {"width": 10, "heads": 3, "head_size": 6, "trained_length": 15}
MODULES = {
    "CoPE": ("attnpos.nn", {"positions": "7"}),
    "Forgetting": ("attnpos.nn", {}),
    "T5Bias": ("attnpos.nn", {"buckets": "8", "max_distance": "12"}),
    "ALiBi": ("attnpos.nn", {}),
    "Gated": (HERE / "examples.py", {}),
    "Detached": (HERE / "examples.py", {}),
    "Several": (HERE / "examples.py", {}),
}
TOKENS = 19


def user_of(name):
    user = UserModule(f"{MODULES[name][0]}:{name}")
    return user, user.options(MODULES[name][1])


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    for name in MODULES:
        user, options = user_of(name)
        values = EXPORTED_AT | options
        (folder / f"{name}.hpp").write_text(header_of(user, Prober(user, values).generalised(), values))
    cases = (
        f'if (n == 3 && std::string(given[1]) == "{x}") return attnpos::testing::drive<{x}>(given[2]);' for x in MODULES
    )
    lines = [
        *(f'#include "{x}.hpp"' for x in MODULES),
        '#include "driver.hpp"',
        "int main(int n, char** given) try {",
        *cases,
    ]
    lines += ["} catch (const attnpos::Error& error) { std::cout << error.what(); return 1; }"]
    (folder / "main.cpp").write_text("\n".join(lines))
    recipe = [word for word in (BUILD / "examples/plugin-cpu.compiler").read_text().split("\n") if word]
    libraries = [BUILD / f"libattnpos_kernels_{scalar}.a" for scalar in ("double", "float")]
    warnings = ["-Wall", "-Wextra", "-Wshadow", "-Werror", "-Wno-maybe-uninitialized"]
    subprocess.run([*recipe, "-Og", *warnings, f"-I{HERE}", "main.cpp", *libraries, "-fopenmp"], cwd=folder, check=True)

    def run(name, job, sizes=None, tensors=None):
        lines = [" ".join(map(str, [*(sizes or {}).values(), TOKENS]))]
        lines += [f"{key} {' '.join(map(repr, x.flatten().tolist()))}" for key, x in (tensors or {}).items()]
        return subprocess.run([folder / "a.out", name, job], input="\n".join(lines), text=True, capture_output=True)

    return run


def matrices_in(done):
    assert done.returncode == 0, done.stdout
    lines = [line.split(" ") for line in done.stdout.splitlines()]
    return [(key, torch.tensor(list(map(float, numbers)), dtype=torch.float64)) for key, *numbers in lines]


def made(name, sizes):
    user, options = user_of(name)
    return user, user.kind(**{key: (sizes | options)[key] for key in user.arguments})


@pytest.mark.parametrize("name", MODULES)
def test_it_gives_the_modules_output_and_gradients_at_other_sizes_too(driver, name):
    torch.manual_seed(1)
    sizes = OTHER_SIZES | ({"heads": 4} if name == "ALiBi" else {})
    user, module = made(name, sizes)
    own = {
        f"{user.name}.{key}": x
        for key, x in module.double().state_dict(keep_vars=True).items()
        if x.is_floating_point()
    }
    for x in own.values():
        x.data += 0.3 * torch.randn_like(x)
    rows = {
        key: torch.randn(2, TOKENS, sizes["heads"], sizes["head_size"]).double() for key in ("q", "k", "v", "direction")
    }
    rows["x"] = torch.randn(2, TOKENS, sizes["width"]).double()
    given = {key: x.requires_grad_() if key == "x" else x.requires_grad_().transpose(1, 2) for key, x in rows.items()}
    terms = module(**{key: given[key] for key in user.inputs})
    terms = terms if isinstance(terms, list) else [terms]
    y = attnpos.attention(given["q"], given["k"], given["v"], *terms, causal=True, backend="dense")
    (y * given["direction"]).sum().backward()
    wanted = {key: torch.zeros_like(x) if x.grad is None else x.grad for key, x in (rows | own).items()}
    wanted["y"] = y.detach().transpose(1, 2)

    found = dict(matrices_in(driver(name, "run", sizes, rows | own)))
    assert found.keys() == wanted.keys() - {"direction"}
    for key, x in found.items():
        assert (x - wanted[key].flatten()).norm() <= 1e-7 * wanted[key].norm(), key


@pytest.mark.parametrize("name", [name for name in MODULES if name != "Detached"])
def test_it_passes_check_encoding(driver, name):
    done = driver(name, "check")
    assert done.returncode == 0 and "passes all" in done.stdout, done.stdout


@pytest.mark.parametrize("name", ["Forgetting", "Gated", "Several"])
def test_first_values_have_the_modules_distribution_and_differ_by_seed(driver, name):
    torch.manual_seed(1)
    sizes = {"width": 400, "heads": 300, "head_size": 40, "trained_length": 4}
    user, module = made(name, sizes)
    lines = matrices_in(driver(name, "start", sizes))
    first, second = dict(lines[: len(lines) // 2]), dict(lines[len(lines) // 2 :])
    other = made(name, sizes)[1].state_dict()
    for key, wanted in module.state_dict().items():
        if not wanted.is_floating_point():
            continue
        found, is_random = first[f"{user.name}.{key}"], not torch.equal(wanted, other[key])
        assert torch.equal(found, second[f"{user.name}.{key}"]) != is_random, key
        if not is_random:
            assert torch.allclose(found, wanted.flatten().double(), atol=1e-6), key
            continue
        # Kolmogorov and Smirnov's test, at a level of 1 in 10,000.
        both = [found.sort().values, wanted.flatten().double().sort().values]
        shares = [torch.searchsorted(x, torch.cat(both)) / len(x) for x in both]
        assert (shares[0] - shares[1]).abs().max() < 2.23 * (2 / len(found)) ** 0.5, key


def test_a_size_that_the_header_cannot_follow_is_refused(driver):
    done = driver("ALiBi", "start", OTHER_SIZES)
    assert done.returncode == 1 and "exported with --heads 4, but the layer has 3" in done.stdout
