"""What the tracer writes in place of PyTorch's own kernels: Adam, target averaging and the matrix products."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._inductor.inductor_prims import force_stride_order

from common import require

from . import products

aten = torch.ops.aten


def _fused_adam(
    weights: list[Tensor],
    grads: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    _peaks: list[Tensor],
    steps: list[Tensor],
    *,
    lr: float | Tensor,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    decoupled: bool = False,
    **_scaling: Any,
) -> None:
    """Adam's step, or with `decoupled` AdamW's, on the optimiser's own tensors. It has already added 1 to `steps`."""
    require(not amsgrad and not maximize, "Adam's amsgrad and maximize cannot be compiled. Run the script itself.")
    counts = torch.stack(steps).double()
    corrections = torch.stack([lr / (1 - beta1**counts), (1 - beta2**counts).rsqrt()]).float()
    # Store them, or Inductor would work out the powers again for every weight.
    step_size, scale = force_stride_order(corrections, corrections.stride())
    for index, (weight, grad, mean, square) in enumerate(zip(weights, grads, means, squares, strict=True)):
        if decoupled:
            weight.copy_(weight * (1 - lr * weight_decay))
        elif weight_decay:
            grad = grad + weight_decay * weight
        mean.copy_(mean + (1 - beta1) * (grad - mean))
        square.copy_(beta2 * square + (1 - beta2) * grad * grad)
        weight.copy_(weight - step_size[index] * mean / (square.sqrt() * scale[index] + eps))


def _foreach_lerp(targets: list[Tensor], sources: list[Tensor], weight: float) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(target + weight * (source - target))


def _foreach_add(tensors: list[Tensor], value: float) -> None:
    for tensor in tensors:
        tensor.add_(value)


DECOMPOSITIONS: dict[Any, Callable] = {
    aten.mm.default: products.mm,
    aten.addmm.default: products.addmm,
    aten._fused_adam_.default: _fused_adam,
    aten._fused_adam_.tensor_lr: _fused_adam,
    aten._fused_adamw_.default: functools.partial(_fused_adam, decoupled=True),
    aten._fused_adamw_.tensor_lr: functools.partial(_fused_adam, decoupled=True),
    aten._foreach_lerp_.Scalar: _foreach_lerp,
    aten._foreach_add_.Scalar: _foreach_add,
}
