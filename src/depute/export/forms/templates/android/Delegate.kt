/**
 * Runs the model inside LiteRT's interpreter. Add it before any other delegate. Given another model
 * than it was exported from, it takes no node, and says so in the log.
 */
class @{Name}Delegate private constructor(private var handle: Long) : org.tensorflow.lite.Delegate {
    /** How many nodes it has taken so far, in all. 0 means that it has declined. */
    val nodesTaken: Int
        @@Synchronized get() = Native.nodesTaken(getNativeHandle())

    @@Synchronized
    override fun getNativeHandle(): Long {
        check(handle != 0L) { "the delegate is closed" }
        return handle
    }

    /** Call it after the interpreter is closed. */
    @@Synchronized
    override fun close() {
        Native.destroyDelegate(handle)
        handle = 0L
    }

    companion object {
        /**
         * With 0 for [numThreads] it follows the interpreter. Returns null if the library cannot be
         * loaded, as on a 32-bit device.
         */
        @@JvmStatic
        @@JvmOverloads
        fun create(numThreads: Int = 0): @{Name}Delegate? =
            Native.open { Native.createDelegate(numThreads) }?.let { @{Name}Delegate(it) }
    }
}
