// An app with two exported models. It prints what it sees, a "key: value" to a line.

import depute.libmy_net_1.MyNet_1Delegate
import depute.libmy_net_1.MyNet_1Model
import depute.libobject.ObjectModel
import java.io.File
import java.nio.ByteBuffer
import java.nio.ByteOrder
import kotlin.concurrent.thread

fun hex(bytes: ByteArray) = bytes.joinToString("") { "%02x".format(it) }

fun hex(buffers: List<ByteBuffer>) = buffers.joinToString(" ") { buffer ->
    hex(ByteArray(buffer.capacity()) { buffer.get(it) })
}

fun show(key: String, action: () -> Any?) {
    val value = try { action() } catch (e: RuntimeException) { "${e.javaClass.simpleName}, ${e.message}" }
    println("$key: $value")
}

fun filled(buffers: List<ByteBuffer>, name: String) =
    buffers.mapIndexed { i, buffer -> buffer.put(File("$name$i").readBytes()) }

fun layers(model: MyNet_1Model) {
    val inputs = filled(MyNet_1Model.inputs.map { it.allocate() }, "my_net_1")
    val outputs = MyNet_1Model.outputs.map { it.allocate() }
    val tensor = MyNet_1Model.inputs[0]
    show("tensor") { with(tensor) { "$name $signatureName $type $shape $bytes $zeroPoint" } }
    show("scale") { tensor.scale }
    show("instruction set") { model.instructionSet }
    // Bytes have no order.
    show("layers") { model.run(inputs.map { it.asReadOnlyBuffer() }, outputs); hex(outputs) }
    show("positions") { (inputs + outputs).map { it.position() } }
    val other = thread { show("closed meanwhile") { while (true) model.run(inputs, outputs) } }
    Thread.sleep(20)
    model.close()
    other.join()
    show("reset when closed") { model.reset() }
    show("asked when closed") { model.instructionSet }
    show("closed again") { model.close(); true }
}

fun streaming(model: ObjectModel) {
    val inputs = filled(ObjectModel.inputs.map { it.allocate() }, "object")
    val outputs = ObjectModel.outputs.map { it.allocate() }
    val (x, index) = inputs
    show("odd name") { with(ObjectModel.inputs[0]) { hex((name + signatureName).toByteArray()) } }
    show("first") { model.run(inputs, outputs); hex(outputs) }
    show("second") { model.run(inputs, outputs); hex(outputs) }
    show("after reset") { model.reset(); model.run(inputs, outputs); hex(outputs) }
    show("too few") { model.run(listOf(x), outputs) }
    show("too many") { model.run(inputs, outputs + outputs) }
    show("on the heap") { model.run(listOf(x, ByteBuffer.allocate(4)), outputs) }
    show("too small") { model.run(listOf(x, ByteBuffer.allocateDirect(3)), outputs) }
    show("too large") { model.run(listOf(x, x), outputs) }
    show("big-endian") { model.run(listOf(x, ByteBuffer.allocateDirect(4)), outputs) }
    val readOnly = outputs.map { it.asReadOnlyBuffer().order(ByteOrder.nativeOrder()) }
    show("read-only") { model.run(inputs, readOnly) }
    outputs[0].position(12)
    show("overlap") { model.run(listOf(x, outputs[0].slice().order(ByteOrder.nativeOrder())), outputs) }
    show("out of range") { model.run(listOf(x, index.putInt(0, 5)), outputs) }
}

object WithoutLiteRT {
    @JvmStatic
    fun main(arguments: Array<String>) {
        val first = MyNet_1Model.create(2)!!
        ObjectModel.create()!!.use { streaming(it) }
        layers(first)
    }
}

object WithLiteRT {
    @JvmStatic
    fun main(arguments: Array<String>) {
        show("added by the pasted line") { Options().also { pastedDelegate(it) }.delegates.size }
        show("pasted lines") { pastedModel(); true }
        val delegate = MyNet_1Delegate.create(2) ?: return
        show("has a handle") { delegate.nativeHandle != 0L }
        show("taken") { delegate.nodesTaken }
        show("closed twice") { delegate.close(); delegate.close(); true }
        show("handle when closed") { delegate.nativeHandle }
        show("asked when closed") { delegate.nodesTaken }
    }
}

/** Has the one method of LiteRT's `Interpreter.Options` that the pasted line calls. */
class Options {
    val delegates = mutableListOf<org.tensorflow.lite.Delegate>()

    fun addDelegate(delegate: org.tensorflow.lite.Delegate) = apply { delegates.add(delegate) }
}
