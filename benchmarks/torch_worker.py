"""PyTorch's side of contest.py, which describes the protocol."""

import json
import sys
from pathlib import Path

import torch
from timing import timer
from torch_attention import Attention
from torch_decode import Decode
from torch_training import Training


def megabytes(device: str) -> float:
    if device == "cuda":
        return float(torch.cuda.max_memory_reserved() / 1e6)
    # getrusage would include the peak of the parent process.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def main() -> None:
    folder, form, device = Path(sys.argv[1]), *sys.argv[2:]
    case = json.loads((folder / "case.json").read_text())
    torch.set_flush_denormal(True)
    idle = megabytes(device)
    job: Attention | Training | Decode
    if case["kind"] == "attention":
        job = Attention(case, folder, form, device)
    else:
        job = Training(case, folder, form) if case["kind"] == "training" else Decode(case, folder)

    for command in sys.stdin:
        answer = 0.0
        if command == "time\n":
            answer = timer(job.run)() / case.get("new_tokens", 1)
        elif command == "memory\n":
            answer = megabytes(device) - idle
        else:
            for name, values in job.check().items():
                values.detach().cpu().numpy().tofile(folder / "outputs" / name)
        print(answer, flush=True)


if __name__ == "__main__":
    main()
