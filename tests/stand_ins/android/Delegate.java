package org.tensorflow.lite;

/** Has the members of LiteRT's interface of this name. */
public interface Delegate extends java.io.Closeable {
  long getNativeHandle();

  @Override
  default void close() {}
}
