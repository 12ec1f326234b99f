"""The parts of report.py."""

import _shared  # noqa: F401  # finds common/
