"""Agent.update, traced whole and compiled by Inductor. docs/speed.md says how it works and what it refuses."""

import torch

from common import require

_SUPPORTED = "2.13"  # the modules below import PyTorch's private parts
require(
    torch.__version__.startswith(f"{_SUPPORTED}."),
    f"Compiling needs PyTorch {_SUPPORTED}, not {torch.__version__}. Install that, or run the script itself.",
)

from .update import CompiledUpdate, require_toolchain  # noqa: E402

__all__ = ["CompiledUpdate", "require_toolchain"]
