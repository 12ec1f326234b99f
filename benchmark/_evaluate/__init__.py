"""The parts of evaluate.py."""

import _shared  # noqa: F401  # finds common/
