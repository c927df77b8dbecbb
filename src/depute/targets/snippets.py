"""The Kotlin and Swift that try delegates in order. Each takes the model as an argument.

The names are from tflite/java, tflite/delegates/{gpu,nnapi}/java and tflite/swift. There, a
delegate that cannot be applied makes the interpreter's constructor throw.
"""

from collections.abc import Sequence

from depute.targets.catalog import COREML, GPU, NNAPI

# Android 14
LAST_NNAPI_LEVEL = 34

_KOTLIN_IMPORTS = {
    GPU: ["org.tensorflow.lite.gpu.CompatibilityList", "org.tensorflow.lite.gpu.GpuDelegate"],
    NNAPI: ["android.os.Build", "org.tensorflow.lite.nnapi.NnApiDelegate"],
}
_KOTLIN_CPU = "Interpreter(model, Interpreter.Options().setUseXNNPACK(true))"
_KOTLIN_ALONE = f"fun loadModel(model: ByteBuffer): Interpreter =\n    {_KOTLIN_CPU}\n"
_KOTLIN = """\
class LoadedModel(val interpreter: Interpreter, private val delegate: Delegate?) : AutoCloseable {{
    override fun close() {{
        interpreter.close()
        delegate?.close()
    }}
}}

// Call this on the thread that will run the model.
fun loadModel(model: ByteBuffer): LoadedModel {{
    val candidates = listOf<() -> Delegate?>(
{candidates}
    )
    for (create in candidates) {{
        var delegate: Delegate? = null
        try {{
            delegate = create() ?: continue
            val options = Interpreter.Options().addDelegate(delegate)
            return LoadedModel(Interpreter(model, options), delegate)
        }} catch (e: RuntimeException) {{
            delegate?.close() // It cannot run this model on this phone.
        }} catch (e: LinkageError) {{
            delegate?.close() // Its library did not load.
        }}
    }}
    return LoadedModel({cpu}, null)
}}
"""

_SWIFT_CANDIDATES = {
    COREML: "{ CoreMLDelegate() },  // nil without a Neural Engine",
    GPU: "{ MetalDelegate() },",
}
_SWIFT = """\
import TensorFlowLite

func loadModel(at path: String) throws -> Interpreter {{
{attempts}  var options = Interpreter.Options()
  options.isXNNPackEnabled = true
  let interpreter = try Interpreter(modelPath: path, options: options)
  try interpreter.allocateTensors()
  return interpreter
}}
"""
_SWIFT_ATTEMPTS = """\
  let candidates: [() -> Delegate?] = [
{candidates}
  ]
  for create in candidates {{
    guard let delegate = create() else {{ continue }}
    do {{
      let interpreter = try Interpreter(modelPath: path, delegates: [delegate])
      try interpreter.allocateTensors()
      return interpreter
    }} catch {{
      continue  // It cannot run this model on this device.
    }}
  }}
"""


def kotlin(accelerators: Sequence[str], api_level: int) -> str:
    conditions = {
        GPU: "CompatibilityList().use { it.isDelegateSupportedOnThisDevice }",
        NNAPI: f"Build.VERSION.SDK_INT in {api_level}..{LAST_NNAPI_LEVEL}",
    }
    classes = {GPU: "GpuDelegate", NNAPI: "NnApiDelegate"}
    imports = ["java.nio.ByteBuffer", "org.tensorflow.lite.Interpreter"]
    imports += ["org.tensorflow.lite.Delegate"] if accelerators else []
    imports += (name for target in accelerators for name in _KOTLIN_IMPORTS[target])
    candidates = "\n".join(
        f"        {{ if ({conditions[target]}) {classes[target]}() else null }},"
        for target in accelerators
    )
    body = _KOTLIN.format(candidates=candidates, cpu=_KOTLIN_CPU) if accelerators else _KOTLIN_ALONE
    return "".join(f"import {name}\n" for name in sorted(imports)) + "\n" + body


def swift(accelerators: Sequence[str]) -> str:
    candidates = "\n".join(f"    {_SWIFT_CANDIDATES[target]}" for target in accelerators)
    attempts = _SWIFT_ATTEMPTS.format(candidates=candidates) if accelerators else ""
    return _SWIFT.format(attempts=attempts)
