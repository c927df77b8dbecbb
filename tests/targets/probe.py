"""Asks the real LiteRT what it did, through a delegate that takes nothing and looks around."""

import ctypes as C

from tests.support.peer import litert

ALLOWS_DYNAMIC_TENSORS = 1
DELEGATE_OPERATOR = 51
POINTER = C.c_void_p


# The leading fields of the structs in tflite/core/c/common.h.
class Parameters(C.Structure):
    _fields_ = [(name, POINTER) for name in ("delegate", "nodes", "inputs", "outputs")]


class Node(C.Structure):
    _fields_ = [("before", POINTER * 5), ("builtin_data", C.POINTER(Parameters))]


class Registration(C.Structure):
    _fields_ = [("before", POINTER * 5), ("builtin_code", C.c_int32)]


class Context(C.Structure):
    _fields_ = [
        ("tensors_size", C.c_size_t),
        ("GetExecutionPlan", C.CFUNCTYPE(C.c_int, POINTER, POINTER)),
        ("between", POINTER * 5),
        ("GetNodeAndRegistration", C.CFUNCTYPE(C.c_int, POINTER, C.c_int, POINTER, POINTER)),
        ("further", POINTER * 11),
        ("PreviewDelegatePartitioning", C.CFUNCTYPE(C.c_int, POINTER, POINTER, POINTER, POINTER)),
    ]


PREPARE = C.CFUNCTYPE(C.c_int, C.POINTER(Context), POINTER)


class Delegate(C.Structure):
    _fields_ = [
        ("data", POINTER),
        ("Prepare", PREPARE),
        ("buffers", POINTER * 3),
        ("flags", C.c_int64),
        ("builder", POINTER),
    ]


def integers(address):
    """A TfLiteIntArray."""
    return list((C.c_int * (C.c_int.from_address(address).value + 1)).from_address(address))[1:]


def visit(interpreter, look, flags=ALLOWS_DYNAMIC_TENSORS):
    """What `look(context)` returns for each subgraph."""
    found = []
    delegate = Delegate(flags=flags)
    delegate.Prepare = PREPARE(lambda context, _: found.append(look(context)) or 0)
    interpreter._probe = delegate  # LiteRT keeps the pointer
    interpreter._interpreter.ModifyGraphWithDelegate(C.addressof(delegate))
    return found


def delegated(context):
    plan, node, registration = POINTER(), C.POINTER(Node)(), C.POINTER(Registration)()
    context[0].GetExecutionPlan(context, C.byref(plan))
    partitions = []
    for index in integers(plan.value):
        context[0].GetNodeAndRegistration(context, index, C.byref(node), C.byref(registration))
        if registration[0].builtin_code == DELEGATE_OPERATOR:
            partitions.append(integers(node[0].builtin_data[0].nodes))
    return partitions


def xnnpack_partitions(interpreter):
    """For each subgraph, as lists of node indices. Tensors must have been allocated."""
    return visit(interpreter, delegated)


def without_xnnpack(content):
    return litert(content, "BUILTIN_WITHOUT_DEFAULT_DELEGATES")


def partitions_of(content, taken):
    """How LiteRT groups these nodes of a model with one subgraph."""

    def preview(context):
        nodes = (C.c_int * (len(taken) + 1))(len(taken), *taken)
        found, count = C.POINTER(Parameters)(), C.c_int()
        context[0].PreviewDelegatePartitioning(context, nodes, C.byref(found), C.byref(count))
        return [integers(found[i].nodes) for i in range(count.value)]

    return visit(without_xnnpack(content), preview)[0]


def takes_static_delegates(interpreter):
    try:
        return bool(visit(interpreter, lambda _: True, flags=0))
    except (RuntimeError, ValueError):
        return False


def can_prepare(content):
    """Whether LiteRT's own kernels have this case at all."""
    try:
        without_xnnpack(content).allocate_tensors()
    except (RuntimeError, ValueError):
        return False
    return True
