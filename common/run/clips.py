"""Stored weights keep the noise that they were trained on, and are never tested on their training clips as unseen."""

from dataclasses import replace
from typing import Any

from ..backgrounds import fingerprint, require_disjoint, same_banks
from ..distractions import list_banks, make_noise
from ..errors import RunError
from ..flags import EnvArgs
from .config import from_json


def keep_noise(args: Any, source: dict[str, Any], is_resumed: bool) -> None:
    """Change `args` to draw the noise of the run whose config is `source`, or refuse if they cannot."""
    before = from_json(EnvArgs, source["args"])
    would_redraw = args.noise_seed is None and args.seed != before.seed_of_noise
    if args.load and would_redraw and "noise_seed" not in args.unused():
        args.noise_seed = before.seed_of_noise

    if args.has_clips and before.has_clips:
        trains_on_new_clips = args.total_timesteps and args.background_dir != before.background_dir
        if is_resumed or _gives_the_same_bank(args.background_dir, before, source):
            args.bank_version = before.bank_version
        elif not trains_on_new_clips:
            raise RunError(
                f"--background-dir is not the clips that trained {args.load}. Give those, and others as "
                "--eval-background-dir. To train on others, give their own folder."
            )

    if args.eval_background_dir and not is_resumed:
        for config in lineage(source):
            if config.get("clips", [])[:1] == [fingerprint(args.eval_background_dir)]:
                raise RunError(f"--eval-background-dir is not held out: {args.load} trained on it. Use separate clips.")
            require_disjoint(config["args"]["background_dir"] or "", args.eval_background_dir)


def lineage(config: dict[str, Any]) -> list[dict[str, Any]]:
    """A run's config, then that of the run which it loaded, and so on."""
    return [config, *lineage(config["loaded"])] if "loaded" in config else [config]


def _gives_the_same_bank(folder: str | None, args: EnvArgs, config: dict[str, Any]) -> bool:
    banks = list_banks([make_noise(replace(args, background_dir=folder))])
    return same_banks(config["backgrounds"][:1], banks, args.bank_version)
