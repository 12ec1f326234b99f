"""The parts of speed.py."""

import _shared  # noqa: F401  # finds common/
