"""What the reference values leave out: gradient routes, edge cases, initialisation, random draws and cost."""

import math
from unittest.mock import MagicMock

import pytest
import torch
from helpers import METHODS, METRIC_METHODS, make_agent, make_batch, parse, reseed, script
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

E, P, R, G = "encoder", "transition", "reward", "reward_gaussian"
ROUTES = {  # which networks each representation loss reaches
    "deepmdp": {"zp": {E, P}, "rp": {E, R}},
    "deepmdp --isolated": {"zp": {E, P}, "rp": {E, R}},
    "mico": {"metric": {E}},
    "mico --isolated": {"metric": {E}},
    "simsr": {"metric": {E}, "zp": {E, P}},
    "simsr --basic --zp-coef 0": {"metric": {E}},
    "simsr --isolated": {"metric": {E}, "zp": {P}},
    "rap": {"metric": {E}, "nll": {E, G}, "zp": {E, P}, "rp": {E, P, R}},
    "rap --isolated": {"metric": {E}, "nll": {G}, "zp": {P}, "rp": {P, R}},
    "rap --isolated --isolated-zp": {"metric": {E}, "nll": {G}, "zp": {E, P}, "rp": {P, R}},
}
for name in ("dbc", "rdbc", "simsr --rp-coef 1"):
    ROUTES[name] = ROUTES[f"{name} --target-trick"] = {"metric": {E}, "zp": {E, P}, "rp": {E, P, R}}
    ROUTES[f"{name} --isolated"] = {"metric": {E}, "zp": {P}, "rp": {P, R}}
    ROUTES[f"{name} --isolated --isolated-zp"] = {"metric": {E}, "zp": {E, P}, "rp": {P, R}}


@pytest.mark.parametrize("case", ROUTES)
def test_which_networks_each_loss_reaches(case):
    method, _, flags = case.partition(" ")
    agent, routes = make_agent(method, flags), {}
    for name, (_, loss) in agent.representation.losses(make_batch(method)).items():
        agent.zero_grad()
        loss.backward(retain_graph=True)
        routes[name] = {n.split(".")[0] for n, p in agent.representation.named_parameters() if p.grad is not None}
        others = set(agent.parameters()) - set(agent.representation.parameters())
        assert all(parameter.grad is None for parameter in others)
    assert routes == ROUTES[case]
    assert (agent.representation.encoder is agent.encoder) == ("--isolated" not in flags)


@pytest.mark.parametrize("flags", ["", "--obs pixels --hidden-dim 16"])
@pytest.mark.parametrize(
    ("phase", "moved"),
    [
        ("critics", {"encoder", "critics"}),
        ("representation", {"encoder", "representation"}),
        ("actor", {"actor", "log_alpha"}),
    ],
)
def test_which_networks_each_phase_moves(phase, moved, flags):
    agent = make_agent("simsr", flags)
    before = {name: parameter.clone() for name, parameter in agent.named_parameters()}
    getattr(agent, f"update_{phase}")(
        make_batch("simsr", bool(flags)), *[torch.ones(8, 3)] * (phase != "representation")
    )
    assert {name.split(".")[0] for name, p in agent.named_parameters() if not p.equal(before[name])} == moved


@pytest.mark.parametrize("method", METHODS[1:])
def test_the_isolated_encoder_has_the_methods_settings_and_its_own_target(method):
    agent = make_agent(method, "--isolated --layer-norm --latent-dim 7 --learning-rate 0.02")
    batch, second, target = make_batch(method), agent.representation.encoder, agent.representation.target_encoder
    assert (agent.encoder(batch.obs).shape[1], second(batch.obs).shape[1]) == (50, 7)
    assert [any(isinstance(m, nn.LayerNorm) for m in net.modules()) for net in (agent.encoder, second)] == [False, True]
    assert [optimizer.param_groups[0]["lr"] for optimizer in agent.optimizers.values()] == [1e-3, 1e-3, 0.02]
    start = second.body[0].weight.clone()
    agent.update(batch)
    assert not second.body[0].weight.equal(start)
    torch.testing.assert_close(target.body[0].weight, 0.95 * start + 0.05 * second.body[0].weight)


def test_a_termination_does_not_bootstrap_and_a_time_limit_does():
    for terminated in (True, False):
        agent = make_agent("sac", "--alpha 1e-12")
        for critics, value in ((agent.critics, 0.0), (agent.target_critics, 10.0)):
            for q in (critics.q1, critics.q2):
                nn.init.zeros_(q[-1].weight), nn.init.constant_(q[-1].bias, value)
        batch = make_batch("sac")._replace(reward=torch.ones(8), terminated=torch.full((8,), terminated))
        assert agent.update(batch)["critic"].item() == pytest.approx(2 * (1 if terminated else 1 + 0.99 * 10) ** 2)


@pytest.mark.parametrize("latents", ["self-pairs", "equal rows", "zero vectors"])
@pytest.mark.parametrize("method", METRIC_METHODS)
def test_gradients_stay_finite(method, latents, monkeypatch):
    agent, batch = make_agent(method), make_batch(method)
    if latents == "self-pairs":
        monkeypatch.setattr(torch, "randperm", lambda n, **_: torch.arange(n))
    else:  # biases start at zero, so a zero observation has a zero latent
        batch = type(batch)(*(part[:1].expand_as(part) for part in batch))
        batch = batch._replace(obs=batch.obs * (latents == "equal rows"))
    agent.update_representation(batch)
    gradients = [p.grad for p in agent.representation.parameters() if p.grad is not None]
    assert gradients and all(tensor.isfinite().all() for tensor in [*gradients, *agent.parameters()])


@pytest.mark.parametrize("flags", ["", "--obs pixels --hidden-dim 64"])
def test_initialisation(flags):
    agent = make_agent("simsr", f"--isolated {flags}")
    for network in (agent.encoder, agent.actor, agent.critics, agent.representation.encoder):
        for layer in (m for m in network.modules() if isinstance(m, nn.Linear | nn.Conv2d)):
            matrix, gain = (layer.weight[:, :, 1, 1], math.sqrt(2)) if layer.weight.ndim == 4 else (layer.weight, 1)
            torch.testing.assert_close(torch.linalg.svdvals(matrix), torch.full((min(matrix.shape),), float(gain)))
            assert (layer.weight.count_nonzero(), layer.bias.count_nonzero()) == (matrix.count_nonzero(), 0)
    torch.testing.assert_close(agent.target_encoder.state_dict(), agent.encoder.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(agent.target_critics.state_dict(), agent.critics.state_dict(), rtol=0, atol=0)
    assert not agent.critics.q1[0].weight.equal(agent.critics.q2[0].weight)
    assert agent.representation.transition[0][0].bias.all()  # PyTorch's default
    assert agent.log_alpha.exp().item() == pytest.approx(0.1)


def spy_on_draws(monkeypatch):
    draws = []

    def spy(name, real):
        def draw(*args, **kwargs):
            draws.append((name, real(*args, **kwargs)))
            return draws[-1][1]

        return draw

    for name in ("rand", "randn", "randint", "randperm"):
        monkeypatch.setattr(torch, name, spy(name, getattr(torch, name)))
    return draws


def test_a_shift_is_a_pad_and_a_crop_at_each_rows_own_uniform_offset():
    torch.manual_seed(0)
    obs = torch.randint(256, (500, 2, 3, 9, 9), dtype=torch.uint8)
    padded = nn.functional.pad(obs.flatten(1, 2).float(), (2, 2, 2, 2), "replicate").byte()
    shifted = script("sac").random_shift(obs, 2, torch.default_generator).flatten(1, 2)
    crops = torch.stack([padded[..., y : y + 9, x : x + 9] for y in range(5) for x in range(5)])
    matches = (crops == shifted).flatten(2).all(-1)  # (offset, row)
    assert (matches.sum(0) == 1).all() and 5 < matches.sum(1).min() <= matches.sum(1).max() < 40  # 20 are expected


def test_one_shift_serves_all_phases_and_the_next_observation_has_its_own(monkeypatch):
    agent, batch, seen = make_agent("simsr", "--obs pixels --image-shift 3 --hidden-dim 8"), make_batch("sac", True), []
    for phase in ("critics", "representation", "actor"):
        monkeypatch.setattr(agent, f"update_{phase}", lambda batch, *_: seen.append(batch) or {})
    agent.update(batch._replace(next_obs=batch.obs))
    assert all(each is seen[0] for each in seen) and len(seen) == 3
    assert not seen[0].obs.equal(batch.obs) and not seen[0].obs.equal(seen[0].next_obs)
    assert agent.act(batch.obs).equal(agent.act(batch.obs))


def test_every_draw_is_fresh(monkeypatch):
    agent, batch = make_agent("simsr", "--rp-coef 1"), make_batch("simsr")
    reseed(agent, 0)
    draws = spy_on_draws(monkeypatch)
    agent.update(batch), agent.update(batch)
    firsts = [draw.flatten()[0].item() for name, draw in draws if name == "randn"]
    assert len(set(firsts)) == len(firsts) == 8  # per update: two actions, d_T's samples and RP's
    assert not torch.equal(*(draw for name, draw in draws if name == "randperm"))


def test_an_ensemble_averages_zp_and_samples_from_one_member_per_update(monkeypatch):
    agent, batch = make_agent("simsr", "--ensemble-size 3 --rp-coef 1"), make_batch("simsr")
    reseed(agent, 0)
    z, next_z, members = agent.encoder(batch.obs), agent.encoder(batch.next_obs), agent.representation.transition
    outputs = [member(torch.cat([z, batch.action], 1)).chunk(2, 1) for member in members]
    normals = [torch.distributions.Normal(mu, 1e-4 + (10 - 1e-4) * raw.sigmoid()) for mu, raw in outputs]
    nll = -sum(normal.log_prob(next_z).mean() for normal in normals) / 3 - 0.5 * math.log(2 * math.pi)
    drawn = []
    for _ in range(20):
        agent.zero_grad()
        losses = agent.representation.losses(batch)
        torch.testing.assert_close(losses["zp"][1], nll)
        losses["rp"][1].backward()
        drawn.append(tuple(i for i, member in enumerate(members) if member[0].weight.grad.any()))
    assert set(drawn) == {(0,), (1,), (2,)}


def test_the_first_weights_are_drawn_on_the_cpu_whatever_the_device(monkeypatch):
    monkeypatch.setattr(script("simsr"), "Adam", MagicMock())
    streams = []
    for device in ("cpu", "meta"):
        torch.manual_seed(0)
        make_agent("simsr", "--obs pixels --isolated --hidden-dim 16", device)
        streams.append(torch.get_rng_state())
    assert torch.equal(*streams)


def walker_gflop(method, obs_shape, flags=""):
    module = script(method)
    agent = module.Agent(obs_shape, 6, parse(method, flags), torch.device("cpu"))
    obs, rows = torch.zeros(2, *obs_shape), torch.zeros(2)
    with FlopCounterMode(display=False) as counter:
        agent.update(module.Batch(obs, torch.zeros(2, 6), rows, rows.bool(), obs))
    return counter.get_total_flops() * 64 / 1e9  # linear in the batch size


@pytest.mark.parametrize("method", METHODS)
def test_an_update_does_only_the_products_that_it_needs(method):
    """Multiply-adds per row, by hand. A backward pass costs two forward ones, less the first layer's input gradient."""
    z = 100 if method == "rap" else 50
    encoder, actor, critics = 256 * (56 + 256 + z), 256 * (z + 256 + 12), 2 * 256 * (z + 6 + 256 + 1)
    trained, transition = 3 * encoder - 56 * 256, 3 * 512 * (z + 6 + 2 * z)
    sac = (2 * encoder + actor + critics) + (trained + 3 * critics) + (encoder + 3 * actor - 256 * z + 2 * critics)
    zp, rp = trained + encoder + transition, 3 * 512 * (z + 1)
    extra = {"sac": 0, "deepmdp": zp + rp + 3 * 512 * 6, "dbc": zp + rp, "rdbc": zp + rp, "simsr": zp}
    extra |= {"mico": trained + 2 * encoder, "rap": zp + rp + 3 * 512 * (z + 2)}
    assert walker_gflop(method, (1, 56)) == pytest.approx(2 * 128 * (sac + extra[method]) / 1e9)


def test_simsr_on_pixels_takes_117_gflop():
    assert walker_gflop("simsr", (3, 3, 84, 84), "--obs pixels") <= 117
