"""The findings of Luo et al., each as a contrast between two arms that differ in nothing else. Add your own here.

An arm is a method, flags, or both. What it leaves open must be the same in both arms, and each way to fill that in is
one contrast. "{}" stands for each entry of `each`. An isolated arm's DF is that of its second encoder.
"""

from collections.abc import Sequence
from typing import NamedTuple

from _shared import METHODS

_METRICS = METHODS[2:]
_BACKGROUNDS = ["none", "image-gray", "image", "video-gray", "video"]
_GAUSSIAN, _PROJECTION = "--noise gaussian", "--noise projection"
_BOTH = ("return", "df")


class Claim(NamedTuple):
    text: str
    a: str
    relation: str  # ">" or "≈"
    b: str | None  # None sets A's runs in distribution against the same runs out of it
    study: str  # one that tests it
    measures: Sequence[str] = ("return",)  # "gap" is ID − OOD return
    each: Sequence[str] = ("",)
    obs: str = "state"


def _but(method: str, methods: list[str] = METHODS) -> list[str]:
    return [other for other in methods if other != method]


# fmt: off
CLAIMS = [
    Claim("SimSR leads on state", "simsr", ">", "{}", "findings", _BOTH, _but("simsr")),
    Claim("σ hurts more than dimension",
          f"{_GAUSSIAN} --noise-std 1 --noise-dim 128", ">", f"{_GAUSSIAN} --noise-std 8 --noise-dim 32",
          "state --noises gaussian:1:128 gaussian:8", _BOTH),
    Claim("LayerNorm helps most methods", "{} --layer-norm", ">", "{}", "design", _BOTH, METHODS),
    Claim("DeepMDP with LayerNorm matches SimSR", "deepmdp --layer-norm", "≈", "simsr", "findings-long"),
    Claim("the Huber loss helps RDBC", "rdbc --metric-loss huber", ">", "rdbc", "design --algos rdbc"),
    Claim("the target trick helps RDBC", "rdbc --target-trick", ">", "rdbc", "design --algos rdbc"),
    Claim("self-prediction is crucial to SimSR", "simsr --basic", ">", "simsr --basic --zp-coef 0", "zp"),
    Claim("reward prediction matters little", "simsr --rp-coef 1", "≈", "simsr", "zp"),
    Claim("projection hurts as σ grows",
          f"{_PROJECTION} --noise-std 0.2", ">", f"{_PROJECTION} --noise-std 8", "projection"),
    Claim("a metric alone denoises less", "{}", ">", "{} --isolated", "findings", ["df"], _METRICS),
    Claim("LayerNorm helps an isolated metric",
          "{} --isolated --layer-norm", ">", "{} --isolated", "isolated", ["df"], _METRICS),
    Claim("isolated MICo denoises least",
          "{} --isolated", ">", "mico --isolated", "isolated", ["df"], _but("mico", _METRICS)),
    Claim("the metric adds little to self-prediction and normalisation",  # the paper never ran this contrast
          "simsr", "≈", "simsr --metric-coef 0", "findings-long", _BOTH),
    Claim("RAP leads on pixels", "rap", ">", "{}", "pixels", each=_but("rap"), obs="pixels"),
    Claim("gray video is no harder than a clean background",
          "--noise none", "≈", "--noise video-gray", "pixels", obs="pixels"),
    Claim("Gaussian pixels are hardest", "--noise {}", ">", _GAUSSIAN, "pixels", each=_BACKGROUNDS, obs="pixels"),
    Claim("agents trained on one image fail on others", "--noise image", ">", None, "pixels", ["gap"], obs="pixels"),
    Claim("colour widens the OOD gap", "--noise video", ">", "--noise video-gray", "pixels", ["gap"], obs="pixels"),
]
# fmt: on
