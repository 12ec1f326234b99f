"""Draw the returns, DF and losses of some runs, from their TensorBoard events."""

import json
import sys
from pathlib import Path

import pandas as pd
import tyro
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))  # finds _shared
from _report import figures, labels

_PANELS = {"eval/return": "return", "eval/df": "DF", "eval/neg": "Neg (solid) and Pos (dashed)"}
_PANELS |= {"losses/critic": "critic loss", "losses/metric": "metric loss", "losses/zp": "ZP loss"}


def _main(runs: list[Path], /, out: Path = Path("health.png")) -> None:
    figure = Figure((figures.PAGE, 3.6), layout="constrained")
    grid = dict(zip(_PANELS, figure.subplots(2, 3, sharex=True).flat, strict=True))
    described = [labels.describe(json.loads((run / "config.json").read_bytes())) for run in runs]
    labels.label(described)
    for index, (run, description) in enumerate(zip(runs, described, strict=True)):
        events = EventAccumulator(str(run)).Reload()
        for tag in {*_PANELS, "eval/pos"} & set(events.Tags()["scalars"]):
            curve = pd.Series({event.step: event.value for event in events.Scalars(tag)})
            if tag.startswith("losses"):
                curve = curve.rolling(5, min_periods=1).mean()  # each is of one batch
            axes = grid[tag.replace("pos", "neg")]
            axes.plot(curve, "--" if tag == "eval/pos" else "-", color=f"C{index}", label=description["agent"])
    for tag, axes in grid.items():
        axes.set(title=_PANELS[tag], xlabel="step" if tag.startswith("losses") else "")
        axes.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(3))
    figure.legend(*grid["eval/return"].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(out, dpi=130)
    print(f"Wrote {out}")


if __name__ == "__main__":
    tyro.cli(_main, description=__doc__)
