"""What the owner of a model can do about a refusal."""

import re

from depute.model import Node

_AT_THE_END = "nothing is lost while it comes last: the CPU finishes what the delegate began"
_BY_OPERATOR = {
    "TFLite_Detection_PostProcess": f"{_AT_THE_END}. Or export the raw boxes and scores",
    "NON_MAX_SUPPRESSION_V[45]": f"{_AT_THE_END}. Or suppress boxes in the app",
    "TOPK_V2": "export the scores, and pick the best in the app",
    "Flex.*": "convert with builtin operators only, rewriting the layer that needs TensorFlow",
    "edgetpu-custom-op": "use the file that was given to the Edge TPU compiler",
    "WHILE": "unroll a fixed number of steps before conversion, as Keras' unroll=True does",
    "IF|STABLEHLO_CASE": "compute both branches and SELECT, or export a signature for each",
}
# The first that matches counts.
_BY_REASON = {
    "largest partition|its partition": "lift the refusals that split the graph, or "
    "loosen the delegate's limit on partitions",
    "weights are .*at run time": "freeze the weights into constants before conversion",
    "at run time|depends on its|dynamic|not (a )?constant": "export with fixed sizes, the batch's "
    "included, so that the converter makes it a constant",
    "INT64": "use int32 in the source model, for indices and for ARG_MAX's output_type too",
    "FLOAT64": "use float32 in the source model",
    "STRING": "turn text into numbers in the app, and feed those",
    "UINT8": "quantize to int8 with a current converter",
    "INT16": "quantize the activations to int8, or leave this layer in float",
    "differ in scale or zero point": "quantize again with a current converter, which aligns them",
    "a tensor is empty": "remove the empty branch from the source model",
    "needs a buffer of": "use a smaller batch or input",
    "API level": "raise the app's minimum API level, or plan for the CPU on older phones",
    r"\brank\b|dimensions": "merge or add axes in the source model, until the rank is one it takes",
}


def fix_for(node: Node, reason: str) -> str | None:
    for pattern, fix in _BY_OPERATOR.items():
        if re.fullmatch(pattern, node.op):
            return fix
    fixes = (fix for pattern, fix in _BY_REASON.items() if re.search(pattern, reason))
    custom = "express it in builtin operators, or move it to the start or the end of the model"
    return next(fixes, None if node.custom_options is None else custom)
