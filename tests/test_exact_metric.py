import exact_metric
import numpy as np
import pytest
from helpers import slow


@pytest.mark.parametrize(
    ("method", "scale", "updates"), [slow("rdbc", None, 3000), ("simsr", 0.4, 600), slow("mico", 0.15, 3000)]
)
def test_the_learned_metric_is_the_exact_one(method, scale, updates):
    # Unrolled by hand: the rewards that each state meets on its way down the chain, discounted by 0.5.
    rewards = np.array([[0, 0.3, 0.4, 0.7, 0.8, 1][max(s - t, 0)] for s in range(6) for t in range(6)]).reshape(6, 6)
    gaps = np.abs(rewards[:, None] - rewards)
    exact = (scale * gaps if scale else gaps**2 / 2) @ 0.5 ** np.arange(6)
    np.testing.assert_allclose(exact_metric._exact(method), exact, atol=1e-12)
    learned = exact_metric._learned(method, updates=updates)
    assert np.abs(learned - exact).max() < 0.1 * exact.max()  # without d_T, 0.3 or more
