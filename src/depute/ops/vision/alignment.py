"""MediaPipe's operators that cut a rotated region out of a feature map, and map points back.

A point (x, y) is the complex number x + iy here. A matrix is 4x4, and acts on (x, y, 0, 1).
"""

import numpy as np

from depute.model import Node, Shape, Tensor
from depute.ops.helpers.checks import custom_option, describe, require, require_rank, require_type
from depute.ops.movement.gathering import check_range
from depute.ops.registry import operator


def _check(node: Node, x: Tensor, rank: int, matrix: Tensor | None = None) -> None:
    for tensor in (*node.inputs, *node.outputs):
        require_type(tensor, "FLOAT32")
    require_rank(x, rank)
    require(x.size and x.shape[0] == 1, f"expected a batch of one, got {describe(x)}")
    require(not matrix or matrix.size == 16, "its matrix is not 4x4")


def _output_size(node: Node) -> tuple[int, int]:
    height, width = (int(custom_option(node, f"output_{side}")) for side in ("height", "width"))
    require(min(height, width) > 0, "its output is empty")
    return height, width


def _applied(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    rows = matrix.reshape(4, 4)
    return points @ rows[:2, :2].T + rows[:2, 3]


def _matrix_shape(node: Node, landmarks: Tensor) -> Shape:
    _check(node, landmarks, 3)
    _output_size(node)
    subset = node.options.get("subset_idxs")
    listed = isinstance(subset, tuple) and subset and all(type(i) is int for i in subset)
    require(listed and landmarks.size % 3 == 0, "it has no subset of three-dimensional landmarks")
    return 1, 4, 4


@operator("CUSTOM:Landmarks2TransformMatrix", shape=_matrix_shape)
def region_matrix(node: Node, landmarks: np.ndarray) -> np.ndarray:
    """From the output's pixels to the tilted box around some landmarks."""
    points, (height, width) = landmarks.reshape(-1, 3)[:, :2] @ [1, 1j], _output_size(node)
    left, right = (int(custom_option(node, f"{side}_rotation_idx")) for side in ("left", "right"))
    subset = list(node.options["subset_idxs"])
    check_range(np.array([left, right, *subset], np.float64), len(points))
    angle = np.angle(points[right] - points[left]) - custom_option(node, "target_rotation_radians")
    tilt = np.exp(1j * angle)
    upright = points[subset] / tilt
    centre = complex(*((part.min() + part.max()) / 2 for part in (upright.real, upright.imag)))
    across = tilt * custom_option(node, "scale_x") * np.ptp(upright.real) / width
    down = tilt * 1j * custom_option(node, "scale_y") * np.ptp(upright.imag) / height
    columns = np.array([across, down, 0, centre * tilt - (across * width + down * height) / 2])
    return np.array([columns.real, columns.imag, [0, 0, 1, 0], [0, 0, 0, 1]])


def _warp_shape(node: Node, x: Tensor, matrix: Tensor) -> Shape:
    _check(node, x, 4, matrix)
    return 1, *_output_size(node), x.shape[3]


@operator("CUSTOM:TransformTensorBilinear", shape=_warp_shape)
def warp(node: Node, x: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The matrix maps the centres of pixels. What falls outside is 0."""
    last = np.array(x.shape[2:0:-1]) - 1
    points = _applied(matrix, np.indices(_output_size(node)[::-1]).T + 0.5) - 0.5
    inside = ((points >= 0) & (points <= last)).all(-1, keepdims=True)
    corner, share = np.divmod(np.where(inside, points, 0), 1)
    total = np.zeros(node.outputs[0].shape[1:])
    for step in np.ndindex(2, 2):
        column, row = np.moveaxis(np.minimum(corner + step, last).astype(np.int64), -1, 0)
        total += x[0, row, column] * np.where(step, share, 1 - share).prod(-1, keepdims=True)
    return np.where(inside, total, 0)


def _points_shape(node: Node, landmarks: Tensor, matrix: Tensor) -> Shape:
    _check(node, landmarks, 3, matrix)
    require(landmarks.shape[2] in (2, 3), f"{describe(landmarks)} is not a list of points")
    return landmarks.shape


@operator("CUSTOM:TransformLandmarks", shape=_points_shape)
def move_points(node: Node, landmarks: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return np.concatenate([_applied(matrix, landmarks[..., :2]), landmarks[..., 2:]], -1)
