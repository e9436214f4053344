// Makes each generated stream an AsyncSequence.

/// The iterator of all streams. It throws `CancellationError` when its task is cancelled. That loses no
/// item: the next iterator of the same stream goes on with it.
public struct StreamIterator<Element>: AsyncIteratorProtocol {
  let take: () -> Element?
  let wait: () async throws -> Bool
  let interrupt: @Sendable () -> Void

  public mutating func next() async throws -> Element? {
    while true {
      try Task.checkCancellation()
      if let item = take() { return item }
      // UniFFI's calls do not notice that their task has been cancelled.
      let isOpen = try await withTaskCancellationHandler(operation: wait, onCancel: interrupt)
      if !isOpen { return nil }
    }
  }
}

extension EventStream: AsyncSequence {
  public typealias Element = Event

  public func makeAsyncIterator() -> StreamIterator<Element> {
    StreamIterator(take: ffiTake, wait: ffiWait, interrupt: { self.ffiInterrupt() })
  }
}

extension ChangeStream: AsyncSequence {
  public typealias Element = Change

  public func makeAsyncIterator() -> StreamIterator<Element> {
    StreamIterator(take: ffiTake, wait: ffiWait, interrupt: { self.ffiInterrupt() })
  }
}

extension PageStream: AsyncSequence {
  public typealias Element = Page

  public func makeAsyncIterator() -> StreamIterator<Element> {
    StreamIterator(take: ffiTake, wait: ffiWait, interrupt: { self.ffiInterrupt() })
  }
}

extension HolderStream: AsyncSequence {
  public typealias Element = [IdentityId]

  public func makeAsyncIterator() -> StreamIterator<Element> {
    StreamIterator(take: ffiTake, wait: ffiWait, interrupt: { self.ffiInterrupt() })
  }
}
