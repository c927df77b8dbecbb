/// Runs the model inside TensorFlowLiteSwift's interpreter, which keeps it alive. Put it before any
/// other delegate. Given another model than it was exported from, it takes no node, and says so.
///
/// A package cannot depend on a CocoaPod, so the app declares that this is a `Delegate`.
public final class @{Name}Delegate {
  /// The `TfLiteDelegate *`.
  public let handle: OpaquePointer

  /// With 0 for `threadCount` it follows the interpreter. Fails if there is not enough memory.
  public init?(threadCount: Int = 0) {
    guard let handle = @{name}_delegate_create(Int32(clamping: threadCount)) else { return nil }
    self.handle = handle
  }

  deinit {
    @{name}_delegate_destroy(handle)
  }

  /// How many nodes it has taken so far, in all. 0 means that it has declined.
  public var nodesTaken: Int {
    return Int(@{name}_delegate_nodes_taken(handle))
  }
}
