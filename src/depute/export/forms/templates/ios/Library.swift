// @mark.
import C@module
import Foundation

@classes