"""The parts of probe.py."""

import _shared  # noqa: F401  # finds common/
