# @mark.

# The JVM finds the library's functions by the names of this class and its methods.
-keepclasseswithmembernames class @package.Native {
    native <methods>;
}

# An app that runs the model alone has no LiteRT.
-dontwarn org.tensorflow.lite.Delegate
