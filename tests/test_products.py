"""NumPy's products in a compiled update. These run on any processor."""

import itertools

import pytest
import torch
from test_compiled import assert_equals_eager
from threadpoolctl import threadpool_info, threadpool_limits
from torch.fx.experimental.proxy_tensor import make_fx

from common.faster import compiled, products

ZEN3 = {"sse4a": True, "avx512_f": False, "avx512_vp2intersect": False}
ZEN4 = ZEN3 | {"avx512_f": True}
ZEN5 = ZEN4 | {"avx512_vp2intersect": True}
TIGER_LAKE = ZEN5 | {"sse4a": False}
ARM = {"neon": True}


def rewrite(function, *inputs):
    """The rewritten function's result, and how many of its products are NumPy's."""
    module = make_fx(function)(*inputs)
    products.NumpyProducts()(module.graph)
    module.recompile()
    return module(*inputs), sum(node.target is products._PRODUCT for node in module.graph.nodes)


@pytest.mark.parametrize(
    ("features", "threads", "chosen"),
    [(ZEN5, 1, True), (ZEN5, 2, False), (ZEN4, 1, False), (ZEN3, 1, False), (TIGER_LAKE, 1, False), (ARM, 1, False)],
)
def test_numpy_is_chosen_on_one_thread_of_a_zen_5(features, threads, chosen, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert products.numpy_is_faster() == chosen


def test_factors_of_any_layout_give_the_product_in_rows():
    torch.manual_seed(0)

    def layouts(rows, columns):
        transposed = torch.randn(columns, rows).T
        sliced = torch.randn(rows, 2 * columns)[:, ::2]
        return [torch.randn(rows, columns), transposed, sliced, torch.randn(columns).expand(rows, columns)]

    bias = torch.randn(10)
    for a, b in itertools.product(layouts(9, 12), layouts(12, 10)):
        (plain, biased), count = rewrite(lambda a, b, bias: (a @ b, torch.addmm(bias, a, b)), a, b, bias)
        assert count == 2 and plain.is_contiguous()
        torch.testing.assert_close((plain, biased), (a @ b, a @ b + bias))


@pytest.mark.parametrize(
    ("function", "a"),
    [
        (lambda a: a @ a.T, torch.ones(9, 1)),
        (lambda a: a @ a, torch.ones(9, 9, dtype=torch.bfloat16)),
        (lambda a: torch.addmm(a, a, a, alpha=2), torch.ones(9, 9)),
    ],
)
def test_narrow_scaled_and_half_precision_products_stay_with_pytorch(function, a):
    result, count = rewrite(function, a)
    assert count == 0 and result.equal(function(a))


@pytest.mark.filterwarnings("error")
def test_numpy_uses_one_thread_and_overflows_in_silence():
    huge = torch.full((9, 9), 1e30)
    with threadpool_limits(2, "blas"), products.numpy_like_pytorch():
        assert products._PRODUCT(huge, huge).isinf().all()
        assert {each["num_threads"] for each in threadpool_info() if "numpy" in each["filepath"]} == {1}


@pytest.mark.compiled
@pytest.mark.parametrize("uses_numpy", [True, False])
def test_a_compiled_update_equals_the_eager_one_with_either_library(uses_numpy, monkeypatch):
    monkeypatch.setattr(compiled, "numpy_is_faster", lambda: uses_numpy)
    calls, matmul = [], products.np.matmul
    monkeypatch.setattr(products.np, "matmul", lambda *factors, **named: calls.append(1) or matmul(*factors, **named))
    assert_equals_eager("simsr")
    assert bool(calls) == uses_numpy
