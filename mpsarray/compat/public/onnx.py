"""Scripts import this at the top, even for runs that export nothing."""

from typing import Any, NoReturn

from .jit import is_tracing as is_in_onnx_export

__all__ = ["export", "is_in_onnx_export"]


def export(*args: Any, **kwargs: Any) -> NoReturn:
    """Raises: there is no exporter."""
    raise NotImplementedError("onnx.export: mpsarray cannot export to ONNX. Save the state_dict.")
