"""Runs `.tflite` models, and says what each delegate took and why it refused the rest."""

from depute import delegates, shim
from depute.errors import DelegateError, DelegateWarning, InvokeError, ModelError, PrepareError
from depute.interpreter import Interpreter, OpResolverType, SignatureRunner, load_delegate
from depute.model import Node, Quantization, Tensor
from depute.ops.custom import register_op
from depute.runtime.delegate import Delegate, Partition
from depute.runtime.report import Delegation, NodeReport
from depute.version import __version__ as __version__

__all__ = [
    "Delegate",
    "DelegateError",
    "DelegateWarning",
    "Delegation",
    "Interpreter",
    "InvokeError",
    "ModelError",
    "Node",
    "NodeReport",
    "OpResolverType",
    "Partition",
    "PrepareError",
    "Quantization",
    "SignatureRunner",
    "Tensor",
    "delegates",
    "load_delegate",
    "register_op",
    "shim",
]
