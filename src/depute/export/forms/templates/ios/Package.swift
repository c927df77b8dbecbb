// swift-tools-version: 5.9
// @mark.
import PackageDescription

let package = Package(
  name: "@module",
  platforms: [.iOS(.v13), .macOS(.v11)],
  products: [.library(name: "@module", targets: ["@module"])],
  targets: [
    .binaryTarget(name: "C@module", path: "C@module.xcframework"),
    .target(name: "@module", dependencies: ["C@module"]),
  ]
)
