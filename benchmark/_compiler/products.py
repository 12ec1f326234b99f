"""Matrix products by oneDNN's micro-kernel, which on AMD processors runs twice as fast as torch.mm's MKL.

oneDNN's ordinary product is as fast, but looking up its kernel on each call took a fifth of an update.
"""

import functools
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._inductor import ir, lowering

_LARGEST = 2**18  # values in the second operand; the kernel reads it many times, so it must stay in the cache
SOURCE = """
#include <ATen/native/CPUBlas.h>
static AOTITorchError aoti_torch_onednn_product(
    AtenTensorHandle c, AtenTensorHandle a, AtenTensorHandle b, int64_t m, int64_t k, int64_t n) {
    auto data = [](AtenTensorHandle tensor) {
        void* pointer;
        AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_get_data_ptr(tensor, &pointer));
        return static_cast<float*>(pointer);
    };
    at::native::cpublas::brgemm(m, n, k, k, n, n, false, data(a), data(b), data(c), false);
    return AOTI_TORCH_SUCCESS;
}
"""


@functools.cache
def prefers_onednn() -> bool:
    """Whether this is an AMD processor. Choosing by a timing could change the digits of a resumed run."""
    info = Path("/proc/cpuinfo")
    return torch.backends.mkldnn.is_available() and info.exists() and "AuthenticAMD" in info.read_text()


@torch.library.custom_op("behavioural_metrics::product", mutates_args=())
def _product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b. This body runs only while tracing; compiled code calls SOURCE."""
    return a @ b


_product.register_fake(lambda a, b: a.new_empty(a.shape[0], b.shape[1]))


class _Call(ir.ExternKernelOut):
    def codegen(self, wrapper: Any) -> None:
        if "aoti_torch_onednn_product" not in wrapper.header.getvalue():
            wrapper.header.splice(SOURCE)
        super().codegen(wrapper)


@lowering.register_lowering(torch.ops.behavioural_metrics.product, type_promotion_kind=None)
def _lower(a: Any, b: Any) -> Any:
    (m, k), (_, n) = a.get_size(), b.get_size()
    operands = [_Call.require_contiguous(_Call.realize_input(each)) for each in (a, b)]
    layout = ir.FixedLayout(a.get_device(), a.get_dtype(), [m, n])
    return ir.TensorBox.create(_Call(layout, operands, [m, k, n], cpp_kernel_name="aoti_torch_onednn_product"))


def _suits_onednn(a: Tensor, b: Tensor) -> bool:
    alone = torch.get_num_threads() == 1  # the kernel uses one thread
    vector = 1 in (*a.shape, *b.shape)
    return prefers_onednn() and alone and a.dtype == torch.float32 and not vector and b.numel() <= _LARGEST


def mm(a: Tensor, b: Tensor) -> Any:
    if a.shape[1] == 1:  # an outer product, which fuses with what follows
        return a * b
    if not _suits_onednn(a, b):
        return NotImplemented
    return _product(a.contiguous(), b.contiguous())


def addmm(bias: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    return mm(a, b) + bias if _suits_onednn(a, b) and beta == alpha == 1 else NotImplemented
