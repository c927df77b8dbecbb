// @mark.
package @package

import java.io.Closeable
import java.nio.ByteBuffer
import java.nio.ByteOrder
import java.util.logging.Logger

@classes
/** The functions of lib@name.so. It has those of the classes above. */
internal object Native {
    /** Loads the library, and returns what [create] gives. Null if either fails. */
    inline fun open(create: () -> Long): Long? =
        try {
            System.loadLibrary("@name")
            create().takeIf { it != 0L }
        } catch (error: UnsatisfiedLinkError) {
            Logger.getLogger("depute").warning("lib@name.so cannot be loaded: " + error.message)
            null
        }

    external fun createDelegate(numThreads: Int): Long
    external fun nodesTaken(handle: Long): Int
    external fun destroyDelegate(handle: Long)

    external fun create(numThreads: Int): Long
    /** Takes the inputs and then the outputs. Returns why it failed, or null. */
    external fun run(handle: Long, buffers: Array<ByteBuffer?>): String?
    external fun reset(handle: Long)
    external fun instructionSet(handle: Long): String
    external fun destroy(handle: Long)
}
