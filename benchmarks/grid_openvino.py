"""Races the forward pass against OpenVINO's ScaledDotProductAttention."""

import sys

import torch
from grid_cells import Cell
from grid_contestants import with_no_encoding
from grid_inputs import Call, Inputs, check_agreement
from timing import median_milliseconds, timer
from torch import Tensor


def with_openvino(inputs: Inputs) -> Call:
    # OpenVINO reports its import, if the interpreter has that package from elsewhere. None makes it unimportable.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino
    from openvino import opset13

    element = {"float32": openvino.Type.f32, "bfloat16": openvino.Type.bf16}[inputs.cell.dtype]

    def shared(x: Tensor) -> openvino.Tensor:
        """By way of its bytes, since NumPy has no bfloat16."""
        view = openvino.Tensor(x.view(torch.uint8).numpy(), openvino.Shape(list(x.shape)), element)
        assert view.data.ctypes.data == x.data_ptr(), "OpenVINO made a copy"
        return view

    tensors, output = (inputs.q, inputs.k, inputs.v), torch.empty_like(inputs.q)
    parameters = [opset13.parameter(list(x.shape), element) for x in tensors]
    model = openvino.Model(opset13.scaled_dot_product_attention(*parameters, causal=inputs.cell.causal), parameters)
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "INFERENCE_PRECISION_HINT": element,
    }
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    for place, x in enumerate(tensors):
        request.set_input_tensor(place, shared(x))
    request.set_output_tensor(shared(output))

    def infer() -> tuple[Tensor]:
        request.infer(share_inputs=True, share_outputs=True)
        return (output,)

    return infer


def against_openvino(cell: Cell, rounds: int) -> dict[str, float]:
    inputs = Inputs.random(cell)
    ours, theirs = with_no_encoding(inputs), with_openvino(inputs)
    check_agreement(cell, "OpenVINO", ours(), theirs())
    return median_milliseconds({"attnpos": timer(ours), "OpenVINO": timer(theirs)}, rounds, least_ms=80, pause_ms=50)
