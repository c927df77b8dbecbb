/** Runs the model with no runtime and no .tflite file. Calls from several threads take turns. */
class @{Name}Model private constructor(private var handle: Long) : Closeable {
    /**
     * An input or an output. It is dense, with its last axis varying fastest. If [scale] is not 0 it
     * is quantized, and an element stands for (element - zeroPoint) * scale.
     */
    class Tensor internal constructor(
        val name: String,
        /** Empty if the model has no signature. */
        val signatureName: String,
        /** Such as "FLOAT32" or "INT8". */
        val type: String,
        val shape: List<Int>,
        val bytes: Int,
        val scale: Float,
        val zeroPoint: Int
    ) {
        private val hasByteOrder = bytes > shape.fold(1) { count, size -> count * size }

        /** Returns a new buffer that [run] accepts for this tensor. */
        fun allocate(): ByteBuffer = ByteBuffer.allocateDirect(bytes).order(ByteOrder.nativeOrder())

        internal fun checked(buffer: ByteBuffer, isOutput: Boolean): ByteBuffer {
            require(buffer.isDirect) { "$name needs a direct buffer" }
            require(buffer.capacity() == bytes) { "$name needs $bytes bytes, not ${buffer.capacity()}" }
            require(!isOutput || !buffer.isReadOnly) { "$name needs a buffer that can be written" }
            require(!hasByteOrder || buffer.order() == ByteOrder.nativeOrder()) {
                "$name needs a buffer in ByteOrder.nativeOrder()"
            }
            return buffer
        }
    }

    private val buffers = arrayOfNulls<ByteBuffer>(inputs.size + outputs.size)

    /** The kernels that were chosen for this CPU, such as "neon-dot". */
    val instructionSet: String
        @@Synchronized get() = Native.instructionSet(openHandle())

    /**
     * Reads a buffer for each of [@{Name}Model.inputs], and fills one for each of
     * [@{Name}Model.outputs]. It uses the whole of each, and neither reads nor moves its position.
     *
     * @@throws IllegalArgumentException if a buffer does not fit, an output overlaps another buffer,
     *     or the values are at fault, such as an index that is out of range.
     */
    @@Synchronized
    fun run(inputs: List<ByteBuffer>, outputs: List<ByteBuffer>) {
        try {
            take(inputs, isOutput = false)
            take(outputs, isOutput = true)
            Native.run(openHandle(), buffers)?.let { throw IllegalArgumentException(it) }
        } finally {
            buffers.fill(null)
        }
    }

    /** Puts a streaming model's state back to what it was before the first run. */
    @@Synchronized
    fun reset() = Native.reset(openHandle())

    /** Stops its threads and frees its memory. */
    @@Synchronized
    override fun close() {
        Native.destroy(handle)
        handle = 0L
    }

    private fun openHandle(): Long {
        check(handle != 0L) { "the model is closed" }
        return handle
    }

    private fun take(given: List<ByteBuffer>, isOutput: Boolean) {
        val tensors = if (isOutput) outputs else inputs
        val first = if (isOutput) inputs.size else 0
        require(given.size == tensors.size) {
            "the model has ${tensors.size} ${if (isOutput) "outputs" else "inputs"}, not ${given.size}"
        }
        for (i in tensors.indices) buffers[first + i] = tensors[i].checked(given[i], isOutput)
    }

    companion object {
        @@JvmStatic
        val inputs: List<Tensor> = listOf(@inputs
        )

        @@JvmStatic
        val outputs: List<Tensor> = listOf(@outputs
        )

        /**
         * Packs the weights for this CPU, and starts up to 16 threads, counting the caller's. Returns
         * null if the library cannot be loaded, as on a 32-bit device, or there is not enough memory.
         */
        @@JvmStatic
        @@JvmOverloads
        fun create(numThreads: Int = 1): @{Name}Model? =
            Native.open { Native.create(numThreads) }?.let { @{Name}Model(it) }
    }
}
