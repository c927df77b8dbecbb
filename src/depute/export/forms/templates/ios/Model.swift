/// Runs the model with no runtime and no .tflite file. An instance is for one thread at a time.
public final class @{Name}Model {
  /// An input or an output. It is dense, with its last axis varying fastest. If `scale` is not 0 it
  /// is quantized, and an element stands for (element - zeroPoint) * scale.
  public struct Tensor: Sendable {
    public let name: String
    /// Empty if the model has no signature.
    public let signatureName: String
    /// Such as "FLOAT32" or "INT8".
    public let type: String
    public let shape: [Int]
    public let bytes: Int
    public let scale: Float
    public let zeroPoint: Int
  }

  /// A buffer does not fit, an output overlaps another buffer, or the values are at fault, such as
  /// an index that is out of range.
  public struct Failure: Error, CustomStringConvertible {
    public let description: String
  }

  public static let inputs: [Tensor] = [@inputs
  ]

  public static let outputs: [Tensor] = [@outputs
  ]

  private let handle: OpaquePointer

  /// Packs the weights for this CPU, and starts up to 16 threads, counting the caller's. Fails if
  /// there is not enough memory.
  public init?(threadCount: Int = 1) {
    guard let handle = @{name}_create(Int32(clamping: threadCount)) else { return nil }
    self.handle = handle
  }

  deinit {
    @{name}_destroy(handle)
  }

  /// The kernels that were chosen for this CPU, such as "neon-dot".
  public var instructionSet: String {
    return String(cString: @{name}_instruction_set(handle))
  }

  /// Takes the bytes of each input, and returns those of each output.
  public func run(_ inputs: [Data]) throws -> [Data] {
    let sources = inputs.map { allocate($0.count) }
    let results = Self.outputs.map { allocate($0.bytes) }
    defer {
      for buffer in sources + results { buffer.deallocate() }
    }
    for (source, input) in zip(sources, inputs) {
      input.withUnsafeBytes { (bytes: UnsafeRawBufferPointer) in source.copyMemory(from: bytes) }
    }
    try run(inputs: sources.map { UnsafeRawBufferPointer($0) }, outputs: results)
    return results.map { Data($0) }
  }

  /// Reads a buffer for each input, and fills one for each output. It copies none of them.
  public func run(inputs: [UnsafeRawBufferPointer], outputs: [UnsafeMutableRawBufferPointer]) throws {
    try check(inputs.map { $0.count }, Self.inputs, "inputs")
    try check(outputs.map { $0.count }, Self.outputs, "outputs")
    let sources: [UnsafeRawPointer?] = inputs.map { $0.baseAddress }
    let results: [UnsafeMutableRawPointer?] = outputs.map { $0.baseAddress }
    if @{name}_run(handle, sources, results) != 0 {
      throw Failure(description: String(cString: @{name}_error(handle)))
    }
  }

  /// Puts a streaming model's state back to what it was before the first run.
  public func reset() {
    @{name}_reset(handle)
  }

  private func allocate(_ bytes: Int) -> UnsafeMutableRawBufferPointer {
    return UnsafeMutableRawBufferPointer.allocate(byteCount: bytes, alignment: 16)
  }

  private func check(_ sizes: [Int], _ tensors: [Tensor], _ role: String) throws {
    let needed = tensors.map { $0.bytes }
    if sizes != needed {
      throw Failure(description: "the \(role) need \(needed) bytes, not \(sizes)")
    }
  }
}
