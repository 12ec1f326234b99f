"""Agent.update, traced whole and compiled by Inductor. docs/speed.md says how it works and what it refuses."""

from .update import CompiledUpdate, require_toolchain

__all__ = ["CompiledUpdate", "require_toolchain"]
