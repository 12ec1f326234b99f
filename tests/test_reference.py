"""Two whole updates, and each loss, against values recorded from the study's released code.

Every input is rebuilt from its name by `values`. A tensor is named NETWORK.i.weight or NETWORK.i.bias, where i counts
the network's linear, convolution and LayerNorm layers in forward order. A network's entry is [the L2 norm of its
tensors, their product with a fixed probe]: `gradients` for each phase of the first update, `change` after both.
"""

import json
import math
import re
import zlib

import numpy as np
import pytest
import torch
from helpers import ROOT, edited_copy, make_agent, script
from torch import nn

UPDATES = json.loads((ROOT / "tests/data/update_values.json").read_text())["cases"]
LOSSES = json.loads((ROOT / "tests/data/loss_values.json").read_text())


@pytest.fixture(autouse=True)
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def stream(name):
    return np.random.RandomState(zlib.crc32(name.encode()))


def values(name, shape):
    return torch.tensor(stream(name).standard_normal(tuple(shape)))


def named_tensors(agent):
    """{network: {tensor name: parameter}}, under the reference's names."""
    networks = {"encoder": agent.encoder, "actor": agent.actor, "target_encoder": agent.target_encoder}
    for q in ("q1", "q2"):
        networks |= {q: getattr(agent.critics, q), f"target_{q}": getattr(agent.target_critics, q)}
    if hasattr(agent, "representation"):
        networks |= {name: model for name, model in agent.representation.named_children() if "encoder" not in name}
    return {
        network: {
            f"{network}.{i}.{kind}": parameter
            for i, layer in enumerate(
                m for m in module.modules() if isinstance(m, nn.Linear | nn.Conv2d | nn.LayerNorm)
            )
            for kind, parameter in layer.named_parameters()
        }
        for network, module in networks.items()
    }


def known_weight(name, shape):
    if len(shape) > 1:
        return values(name, shape) / math.sqrt(math.prod(shape[1:]))
    return 0.1 * values(name, shape) + name.endswith("weight")


def known_batch(method, pixels):
    def obs(name):
        if pixels:
            return torch.tensor(stream(name).randint(0, 256, (8, 9, 32, 32)), dtype=torch.uint8).view(8, 3, 3, 32, 32)
        return 2 * values(name, (8, 12))[:, None]

    action, reward = values("action", (8, 3)).tanh(), 4 * values("reward", (8,)).sigmoid()
    return script(method).Batch(obs("obs"), action, reward, torch.zeros(8, dtype=torch.bool), obs("next_obs"))


def entry(tensors):
    norm = math.sqrt(sum(tensor.square().sum().item() for tensor in tensors.values()))
    return [
        norm,
        sum((tensor.cpu() * values(f"probe.{name}", tensor.shape)).sum().item() for name, tensor in tensors.items()),
    ]


def assert_entries(ours, expected, where):
    for network, wanted in expected.items():
        scale = abs(wanted if network == "log_alpha" else wanted[0])
        assert ours[network] == pytest.approx(wanted, rel=0, abs=1e-6 * scale), f"{where}, {network}"
    assert {network for network, got in ours.items() if np.any(got)} == set(expected), where


def check_update(case, monkeypatch, device="cpu"):
    method, _, flags = case.removesuffix(", small latents").partition(" ")
    agent = make_agent(method, f"--action-repeat 4 {flags}", device)  # which makes the reward range 4
    networks, gradients = named_tensors(agent), {}
    start = {name: known_weight(name, p.shape) for tensors in networks.values() for name, p in tensors.items()}
    if case.endswith("small latents"):
        start |= {name: 0.02 * weight for name, weight in start.items() if "encoder.2." in name}
    for tensors in networks.values():
        for name, parameter in tensors.items():
            parameter.data.copy_(start[name])

    def record(phase, optimizer):
        own = {p for group in optimizer.param_groups for p in group["params"] if p.grad is not None}
        found = {net: entry({k: p.grad for k, p in tensors.items() if p in own}) for net, tensors in networks.items()}
        gradients.setdefault(phase, found | {"log_alpha": agent.log_alpha.grad.item() if phase == "actor" else 0})

    for phase, optimizer in agent.optimizers.items():
        optimizer.register_step_pre_hook(lambda optimizer, *_, phase=phase: record(phase, optimizer))
    monkeypatch.setattr(torch, "randn", lambda shape, **_: values("eps", shape).to(device))
    monkeypatch.setattr(torch, "randperm", lambda n, **_: torch.tensor([3, 0, 2, 7, 1, 4, 5, 6], device=device))
    for _ in range(2):
        agent.update(script(method).Batch(*(part.to(device) for part in known_batch(method, "pixels" in flags))))

    assert list(gradients) == list(UPDATES[case]["gradients"])
    for phase, expected in UPDATES[case]["gradients"].items():
        assert_entries(gradients[phase], expected, f"{phase} gradient")
    change = {
        net: entry({k: p.detach().cpu() - start[k] for k, p in tensors.items()}) for net, tensors in networks.items()
    }
    assert_entries(change | {"log_alpha": agent.log_alpha.item() - math.log(0.1)}, UPDATES[case]["change"], "change")


@pytest.mark.parametrize("case", UPDATES)
def test_two_updates(case, monkeypatch):
    check_update(case, monkeypatch)


def known_losses(case, x, monkeypatch):
    """A method's own `losses`, with networks that give the recorded tensors. An observation is a tensor's name."""
    method, _, flags = case.partition(" ")
    representation = make_agent(method, flags).representation
    del representation.encoder, representation.target_encoder
    representation.encoder = x.get
    representation.target_encoder = lambda name: x[f"{name}_target"]
    representation.predict = lambda *_: [x[name][None] if method == "simsr" else x[name] for name in ("mu", "sigma")]
    representation.predict_reward = lambda _: (x["reward_mu"], x["reward_sigma"])
    monkeypatch.setattr(torch, "randn", lambda shape, **_: x["eps"])
    monkeypatch.setattr(torch, "randperm", lambda n, **_: x["perm"])
    return representation.losses(script(method).Batch("z", None, x["reward"], None, "z_next"))


@pytest.mark.parametrize("case", LOSSES["expected"])
def test_loss(case, monkeypatch):
    x = {name: torch.tensor(value) for name, value in LOSSES["inputs"].items()}
    z = x["z"].requires_grad_()
    term, commands = {
        "rdbc, huber loss": ("metric", ["rdbc --metric-loss huber"]),
        "rdbc, target trick": ("metric", ["rdbc --target-trick"]),
        "simsr, basic": ("metric", ["simsr --basic"]),
        "rap reward_nll": ("nll", ["rap"]),
        "zp": ("zp", ["deepmdp", "dbc", "rdbc", "simsr", "rap"]),
    }.get(case, ("metric", [case]))
    expected = LOSSES["expected"][case]
    for command in commands:
        loss = known_losses(command + " --rp-coef 0" * (command != "mico"), x, monkeypatch)[term][1]
        assert loss.item() == pytest.approx(expected["loss"], abs=1e-6)
        if "grad_z" in expected:
            np.testing.assert_allclose(torch.autograd.grad(loss, z)[0], expected["grad_z"], atol=1e-6)


@pytest.mark.parametrize(
    ("case", "right", "wrong"),
    [
        ("simsr", "next_z = self.encoder(", "next_z = self.target_encoder("),
        ("simsr", "metric_coef: float = 0.5", "metric_coef: float = 0.51"),
        ("simsr", "distance(z, z_other[partner])", "distance(z, z_other[partner].detach())"),
        ("dbc", "with torch.no_grad():  # sg\n                mean", "if True:\n                mean"),
        ("mico", "self.target_encoder(batch.next_obs)  # φ̄", "self.encoder(batch.next_obs)  # φ̄"),
        ("rap, small latents", " - v[partner]", ""),
        ("rdbc --reward-range 0.01", "zp_loss(self.max_norm(mu),", "zp_loss(mu,"),
        ("deepmdp", "weight_decay: float = 1e-7", "weight_decay: float = 0.0"),
        ("sac", "alpha.detach() * log_prob", "alpha * log_prob"),
        ("sac", "self.encoder.features(batch.next_obs)", "self.target_encoder(batch.next_obs)"),
        ("sac --obs pixels", "torch.empty_like(weight).copy_(grad)", "grad"),
        ("sac", '"betas": (0.5, 0.999)', '"betas": (0.9, 0.999)'),
    ],
)  # fmt: skip
def test_a_planted_fault_is_caught(case, right, wrong, monkeypatch, tmp_path):
    method = re.match("[a-z]+", case)[0]
    edited_copy(method, tmp_path, monkeypatch, {right: wrong}, name=method)
    with pytest.raises(AssertionError, match=r"gradient|change"):
        check_update(case, monkeypatch)
