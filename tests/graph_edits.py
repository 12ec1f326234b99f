"""Edits of SAC's script that a CUDA graph must notice, or bear. They are tried on a pretended GPU and on a real one."""

SHORT = "--env-id toy_envs:Limited-v0 --action-repeat 1 --learning-starts 4 --replay-ratio 0.5 --keep-replay"


def _before(line, code):
    return {line: f"        {code}\n{line}"}


def in_init(code):
    return _before("        self.to(device)\n", code)


def in_update(code):
    return _before("        loss = F.mse_loss(q1, target)", code)


def in_loop(code):
    """Once, after the capture."""
    return _before("        # Learn.", f"if step == 12: {code}")


def _coefficient(start, read, change):
    return in_init(start) | in_update(f"target = target + {read}") | in_loop(change)


_ASSIGN = "weight.grad = torch.empty_like(weight).copy_(grad)"
_HELPER = {
    "import copy\n": "import copy\nimport toy_schedules as helper\nfrom toy_schedules import coefficient, tf32\n"
}
_DESCEND = "    weights = [weight for group in optimizer.param_groups"

OBSTACLES = {  # each with the cause that a run must give
    "a counter": (in_update("self.count = getattr(self, 'count', 0) + 1"), "changes agent.count"),
    "NumPy's draw": (in_update("target = target + np.random.normal()"), "changes np.random"),
    "a draw that NumPy kept": (
        in_init("self.draws = np.random.RandomState(0); self.draws.normal()") | in_update("self.draws.normal()"),
        "changes agent.draws",
    ),
    "an iterator": (in_init("self.turn = iter(range(99))") | in_update("next(self.turn)"), "changes agent.turn"),
    "an average in .data": ({"slow.lerp_(fast, rate)": "slow.data = slow.lerp(fast, rate)"}, "its .data"),
    "a write to the batch": (in_update("batch.reward.zero_()"), "writes to its inputs"),
    "another module's global": (_HELPER | in_update("coefficient()") | in_loop("helper.COEFFICIENT += 1"), "helper"),
    "another module's class": (_HELPER | in_update("helper.Counter().tick()"), "Counter.count"),
    "a draw on the CPU": (in_update("target = target + torch.rand(()).item()"), "on the CPU, in rand"),
    "a read from the GPU": (in_update("target = target + target.mean().item()"), "waits for the GPU"),
    "a tensor on the CPU": (_coefficient("self.c = torch.ones(())", "self.c", "agent.c.add_(1)"), "on the CPU"),
    "unfused Adam": ({"(critic_weights, learning_rate, fused=True)": "(critic_weights)"}, "on the CPU|waits"),
    "a replaced array": (in_init("self.a = np.ones(1)") | in_update("self.a = self.a + 1"), "changes agent.a"),
    "a replaced list": (
        in_init("self.last = [torch.zeros((), device=device)]")
        | in_update("target = target + self.last[0]; self.last = [target.mean()]"),
        "changes agent.last",
    ),
    "a summed gradient": (
        {_ASSIGN: f"{_ASSIGN} + (0 if weight.ndim or weight.grad is None else weight.grad)"},
        "last gradient",
    ),
    "a number as an input": (
        {"fast_learn(batch, next_eps, eps)": "fast_learn(batch._replace(terminated=0), next_eps, eps)"}
        | {"1 - batch.terminated.flatten().float()": "1 - batch.terminated"},
        "other than tensors",
    ),
    "a schedule": (in_loop("agent.optimizers['critic'].param_groups[0]['lr'] *= 0.5"), "param_groups"),
    "a cleared optimiser": (in_loop("agent.optimizers['critic'].state.clear()"), "state has changed"),
    "a changed list": (_coefficient("self.c = [1]", "self.c[0]", "agent.c[0] = 2"), "agent.c has changed"),
    "a changed array": (_coefficient("self.c = np.ones(1)", "self.c[0]", "agent.c[0] = 2"), "agent.c has changed"),
    "a new attribute": (_coefficient("pass", "getattr(self, 'c', 1)", "agent.c = 2"), "agent has changed"),
    "a frozen layer": (in_loop("agent.target_critics.requires_grad_(True)"), "target_critics.*thawed"),
    "new weights": (in_loop("agent.log_alpha.data = agent.log_alpha.data - 1"), "log_alpha.*its .data"),
    "a late hook": (in_loop("agent.log_alpha.register_hook(torch.neg)"), "a hook"),
    "a removed hook": (
        in_init("self.handle = self.log_alpha.register_hook(torch.neg)") | in_loop("agent.handle.remove()"),
        "hooks of agent.log_alpha",
    ),
    "cleared gradients": (in_loop("agent.zero_grad()"), "a gradient has been replaced"),
    "another precision": (
        {"losses = agent.update(batch)": "with tf32(step > 12): losses = agent.update(batch)"} | _HELPER,
        "precision",
    ),
    "a larger batch": ({"replay.sample(args.batch_size,": "replay.sample(8 + (step > 12),"}, "their shape"),
}

HARMLESS = {
    "a tensor changed in place": _coefficient("self.c = torch.ones((), device=device)", "self.c", "agent.c.add_(1)"),
    "an equal number": in_loop("agent.optimizers['critic'].param_groups[0]['lr'] *= 1.0"),
    "a copy of the agent": in_loop("copy.deepcopy(agent)"),
    "backward": {_DESCEND: f"    optimizer.zero_grad(); loss.backward(); optimizer.step(); return\n{_DESCEND}"},
}
