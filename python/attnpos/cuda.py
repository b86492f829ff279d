"""Compiles the tile kernels with NVRTC as they are first needed, and starts them on PyTorch's stream."""

import ctypes
import functools
import importlib
from pathlib import Path
from typing import Any

import torch

from attnpos.cache import SEAL_BYTES, cached_file, digest
from attnpos.compiler import include_folder, version
from attnpos.errors import RuleError
from attnpos.source import Source

# NVRTC has no standard library. The kernel's headers need only these few names of it.
HEADERS = {
    name: f"#include <cuda/std/{name}>\nnamespace std {{ using namespace cuda::std; }}"
    for name in ("cstddef", "cstdint", "type_traits", "utility")
}
MATH = (
    "atan",
    "cos",
    "erf",
    "exp",
    "exp2",
    "expm1",
    "fabs",
    "floor",
    "fmod",
    "log",
    "log10",
    "log1p",
    "log2",
    "pow",
    "sin",
    "sqrt",
)
HEADERS["cmath"] = "namespace std { " + " ".join(f"using ::{name};" for name in MATH) + " }"
PRELUDE = """#include "attnpos/kernel/cuda/tiles/backward.hpp"
#include "attnpos/kernel/cuda/tiles/curves.hpp"
#include "attnpos/kernel/cuda/tiles/forward.hpp"
#include "attnpos/kernel/cuda/tiles/merge.hpp"
#include "attnpos/kernel/cuda/tiles/prove.hpp"
using namespace attnpos::kernel;
using namespace attnpos::detail::gpu;

template <class, class... Bounds>  // each rule's name follows a comma
using ProveTilesOf = ProveTiles<Bounds...>;

template <class Element>
struct Places {
  Element element;
  attnpos::Index count, cols;
};
template <class Element>
__global__ void at_places(const Places<Element> all) {
  const attnpos::Index n = attnpos::Index{blockIdx.x} * blockDim.x + threadIdx.x;
  if (n < all.count) all.element(n / all.cols, n % all.cols);
}
"""


@functools.cache
def module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise RuleError(f'CUDA tensors need {name}: install attnpos[cuda], or use backend="dense"') from None


def checked(result: tuple[Any, ...]) -> Any:
    if int(result[0]) != 0:
        raise RuntimeError(f"CUDA failed with {result[0]!r}")
    return result[1] if len(result) == 2 else result[1:]


def compile_kernel(kernel: str, definitions: str, architecture: int) -> tuple[bytes, bytes]:
    """The kernel's symbol, and its machine code."""
    nvrtc = module("cuda.bindings.nvrtc")

    def make(file: Path) -> None:
        library = module("cuda.pathfinder").find_nvidia_header_directory("cccl")
        if library is None:
            raise RuleError("CUDA tensors need NVIDIA's CCCL headers: install attnpos[cuda]")
        texts, names = [text.encode() for text in HEADERS.values()], [name.encode() for name in HEADERS]
        program = checked(
            nvrtc.nvrtcCreateProgram((PRELUDE + definitions).encode(), b"rule.cu", len(names), texts, names)
        )
        checked(nvrtc.nvrtcAddNameExpression(program, kernel.encode()))
        flags = ["-std=c++20", "-default-device", f"-arch=sm_{architecture}", f"-I{include_folder()}", f"-I{library}"]
        if int(nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])[0]) != 0:
            log = bytearray(checked(nvrtc.nvrtcGetProgramLogSize(program)))
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuleError(f"NVRTC could not compile {kernel}:\n{log.decode()[:2000]}")
        code = bytearray(checked(nvrtc.nvrtcGetCUBINSize(program)))
        checked(nvrtc.nvrtcGetCUBIN(program, code))
        file.write_bytes(checked(nvrtc.nvrtcGetLoweredName(program, kernel.encode())) + b"\n" + code)
        nvrtc.nvrtcDestroyProgram(program)

    key = digest(kernel, PRELUDE, definitions, architecture, checked(nvrtc.nvrtcVersion()), version())
    symbol, code = cached_file(key + ".kernel", make).read_bytes()[:-SEAL_BYTES].split(b"\n", 1)
    return symbol, code


@functools.cache
def loaded(kernel: str, definitions: str, shared_bytes: int, device: int) -> Any:
    driver = module("cuda.bindings.driver")
    major, minor = torch.cuda.get_device_capability(device)
    symbol, code = compile_kernel(kernel, definitions, 10 * major + minor)
    function = checked(driver.cuModuleGetFunction(checked(driver.cuModuleLoadData(code)), symbol))
    attribute = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    checked(driver.cuFuncSetAttribute(function, attribute, shared_bytes))
    return function


@functools.cache
def context_of(device: int) -> Any:
    driver = module("cuda.bindings.driver")
    return checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(device))))


@functools.cache
def most_shared_bytes(device: int) -> int:
    if torch.cuda.get_device_capability(device)[0] < 8:
        return 0
    driver = module("cuda.bindings.driver")
    attribute = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
    return int(checked(driver.cuDeviceGetAttribute(attribute, checked(driver.cuDeviceGet(device)))))


class Launcher:
    """What the native module calls to start a kernel."""

    def __init__(self, device: int, rules: list[Source]) -> None:
        if torch.version.hip is not None:
            raise RuleError('the kernel needs an NVIDIA GPU, but this PyTorch is for ROCm; use backend="dense"')
        self.device = device
        self.bounds = "".join(f", {rule.name}<float>" for rule in rules)
        self.definitions = "".join(dict(rules).values())
        self.stream = 0

    def most_shared_bytes(self) -> int:
        return most_shared_bytes(self.device)

    def __enter__(self) -> None:
        self.stream = torch.cuda.current_stream(self.device).cuda_stream
        # A thread of autograd's may have no context yet.
        checked(module("cuda.bindings.driver").cuCtxPushCurrent(context_of(self.device)))

    def __exit__(self, *_: object) -> None:
        module("cuda.bindings.driver").cuCtxPopCurrent()

    def __call__(self, kernel: str, blocks: int, threads: int, shared_bytes: int, argument: int) -> None:
        definitions = self.definitions if "RULES" in kernel else ""
        function = loaded(kernel.replace(" RULES", self.bounds), definitions, shared_bytes, self.device)
        arguments = (ctypes.c_void_p * 1)(argument)
        launch = module("cuda.bindings.driver").cuLaunchKernel
        checked(
            launch(function, blocks, 1, 1, threads, 1, 1, shared_bytes, self.stream, ctypes.addressof(arguments), 0)
        )
