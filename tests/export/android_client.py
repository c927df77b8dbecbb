"""A program for QEMU: loads an Android library, and runs it alone and in LiteRT.

Its arguments are the library, the model, the input, and the file for the outputs.
"""

import ctypes
import os
import sys

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

path, model, given, results = sys.argv[1:]
library, x = ctypes.CDLL(path), np.load(given)
library.my_net_1_create.restype = ctypes.c_void_p
library.my_net_1_instruction_set.restype = ctypes.c_char_p


def native(method, result, argument):
    """Calls what the Kotlin would. These methods need no JVM."""
    function = library[f"Java_depute_libmy_1net_11_Native_{method}"]
    function.restype = result
    return function(None, None, argument)


class Delegate:
    def __init__(self):
        self.handle = ctypes.c_int64(native("createDelegate", ctypes.c_int64, 2))

    def _get_native_delegate_pointer(self):
        return self.handle.value


def in_litert(content):
    delegate = Delegate()
    interpreter = Interpreter(
        model_content=content,
        experimental_delegates=[delegate],
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    y = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    return y, native("nodesTaken", ctypes.c_int, delegate.handle)


def alone(like):
    instance, y = ctypes.c_void_p(library.my_net_1_create(2)), np.zeros_like(like)
    pointers = (ctypes.byref(ctypes.c_void_p(each.ctypes.data)) for each in (x, y))
    assert library.my_net_1_run(instance, *pointers) == 0
    chosen = library.my_net_1_instruction_set(instance).decode()
    library.my_net_1_destroy(instance)
    return y, chosen


with open(model, "rb") as own, open(f"{model}.other", "rb") as other:
    delegated, taken = in_litert(own.read())
    taken_of_other = in_litert(other.read())[1]
standalone, chosen = alone(delegated)
os.environ["ro.arch"] = "exynos9810"  # noqa: SIM112
np.savez(
    results,
    outputs=[delegated, standalone],
    taken=[taken, taken_of_other],
    chosen=[chosen, alone(delegated)[1]],
)
