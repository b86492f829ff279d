import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")),
]


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(1)


def error(ours, wanted):
    """NaN fails every `<`."""
    ours, wanted = ours.detach().cpu().double(), wanted.detach().cpu().double()
    return float((ours - wanted).norm() / wanted.norm().clamp(min=1e-3))


def noise(*shape, dtype=torch.float64, device="cpu"):
    return torch.randn(*shape, dtype=dtype).to(device).requires_grad_()


class Recorder(TorchDispatchMode):
    """Keeps the arguments of our operator."""

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator is torch.ops.attnpos.attention.default:
            self.arguments = arguments
        return operator(*arguments, **options or {})
