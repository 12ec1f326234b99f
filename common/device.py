"""PyTorch's device, threads and memory."""

import contextlib
import os
import sys
from collections.abc import Iterator

import torch

from .errors import RunError, require
from .flags import RunArgs

MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")  # bytes


def pick_device(args: RunArgs) -> torch.device:
    choices = ["auto", "cpu"]
    if torch.cuda.is_available():
        choices += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    require(args.device in choices, f"--device {args.device} is not available here. Give one of {', '.join(choices)}.")
    best = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(best if args.device == "auto" else args.device)
    require(device.type == "cuda" or not args.cuda_graph, "--cuda-graph needs a CUDA device. Leave it out.")
    return device


@contextlib.contextmanager
def use_device(args: RunArgs) -> Iterator[torch.device]:
    """Set PyTorch up for a run, and put it back afterwards."""
    device = pick_device(args)
    threads = torch.get_num_threads()
    was_flushing = sys.float_info.min / 2 == 0  # PyTorch has no getter for it
    torch.set_num_threads(args.threads)
    if os.environ.get("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE") == "1":  # as in NVIDIA's containers
        torch.set_float32_matmul_precision("highest")  # TF32 would round a projected observation to 10 bits
    torch.set_flush_denormal(True)  # Adam's moments for dead units decay into denormals, which are slow
    try:
        with torch.cuda.device(device.index or 0) if device.type == "cuda" else contextlib.nullcontext():
            yield device
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise RunError(
                f"There is not enough memory for this run on {device}. "
                "Run fewer jobs, or lower --buffer-size, --batch-size or the networks' sizes."
            ) from error
        raise
    finally:
        torch.set_num_threads(threads)
        torch.set_flush_denormal(was_flushing)


def replay_device(size: int, device: torch.device) -> torch.device:
    """Where a replay of `size` bytes goes: on the GPU if that leaves room for the update."""
    if device.type == "cuda" and size < torch.cuda.mem_get_info(device)[0] - 4e9:
        return device
    require(size < MEMORY, f"--buffer-size needs {size / 1e9:.1f} GB, more than this machine has. Give a smaller one.")
    return torch.device("cpu")
