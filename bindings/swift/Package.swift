// swift-tools-version: 5.9

// Run ./build first: it makes the framework, and the sources in Sources/Kinlog/Generated.

import PackageDescription

let package = Package(
  name: "Kinlog",
  platforms: [.iOS(.v15), .macOS(.v12)],
  products: [.library(name: "Kinlog", targets: ["Kinlog"])],
  targets: [
    .binaryTarget(name: "KinlogFFI", path: "KinlogFFI.xcframework"),
    .target(name: "Kinlog", dependencies: ["KinlogFFI"]),
  ]
)
