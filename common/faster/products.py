"""A compiled update's matrix products, made by NumPy's OpenBLAS on processors where PyTorch's MKL is half as fast."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor, fx
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files

_NARROWEST = 8  # a product with a shorter side gains less than the call to Python costs
_NAMESPACE = __name__.replace(".", "_")  # so that two copies of this package can be imported
_aten = torch.ops.aten
_blas = ThreadpoolController().select(user_api="blas")


def numpy_is_faster() -> bool:
    """The processor decides this. A timing could decide otherwise at a resume, and so change the run's rounding.

    MKL leaves AVX-512 unused on AMD. That matters from Zen 5 on, since Zen 4 runs those instructions in two halves.
    Only AMD has SSE4a, and its first processor with VP2INTERSECT is Zen 5.
    """
    features = torch.cpu.get_capabilities()
    is_zen5_or_later = features.get("sse4a") and features.get("avx512_vp2intersect")
    return bool(is_zen5_or_later) and torch.get_num_threads() == 1  # the two libraries' threads would compete


def _product(a: Tensor, b: Tensor) -> Tensor:
    return torch.from_numpy(np.matmul(a.numpy(force=True), b.numpy(force=True), order="C"))


def _empty_product(a: Tensor, b: Tensor) -> Tensor:
    """Tells the compiler the shape of the result."""
    return a.new_empty(a.shape[0], b.shape[1])


_library = torch.library.Library(_NAMESPACE, "DEF")
_library.define("product(Tensor a, Tensor b) -> Tensor", tags=[torch.Tag.flexible_layout])
_library.impl("product", _product, "CPU")
torch.library.register_fake(f"{_NAMESPACE}::product", _empty_product)
_PRODUCT = getattr(torch.ops, _NAMESPACE).product.default


class NumpyProducts(CustomGraphPass):
    """The compiler calls this on its graph of the update, which by then includes the gradients."""

    def __call__(self, graph: fx.Graph) -> None:
        for node in list(graph.nodes):
            if not _is_wide_product(node):
                continue
            with graph.inserting_before(node):
                result = graph.call_function(_PRODUCT, node.args[-2:])
                result.meta.update(node.meta)
                if node.target is _aten.addmm.default:  # its first argument is a bias
                    result = graph.call_function(_aten.add.Tensor, (result, node.args[0]))
                    result.meta.update(node.meta)
            node.replace_all_uses_with(result)
            graph.erase_node(node)

    def uuid(self) -> tuple[str, bytes]:
        """Part of the key under which the compiler keeps its result."""
        return _NAMESPACE, get_hash_for_files((__file__,))


@contextlib.contextmanager
def numpy_like_pytorch() -> Iterator[None]:
    """Inside, NumPy multiplies on one thread, and says nothing about an overflow."""
    with _blas.limit(limits=1), np.errstate(all="ignore"):
        yield


def _is_wide_product(node: fx.Node) -> bool:
    if node.target not in (_aten.mm.default, _aten.addmm.default):
        return False
    if node.kwargs:  # addmm's alpha or beta, which scale its terms
        return False
    a, b = (factor.meta["val"] for factor in node.args[-2:] if isinstance(factor, fx.Node))
    return a.is_cpu and a.dtype == torch.float32 and min(*a.shape, *b.shape) >= _NARROWEST
