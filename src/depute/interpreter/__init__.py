"""The LiteRT-compatible face of the runtime."""

from depute.interpreter.interpreter import Interpreter, OpResolverType, load_delegate
from depute.interpreter.signature import SignatureRunner

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner", "load_delegate"]
