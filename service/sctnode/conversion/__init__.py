"""CBCT + planning CT + model -> synthetic CT + checks."""

from sctnode.conversion.pipeline import Conversion, convert

__all__ = ["Conversion", "convert"]
