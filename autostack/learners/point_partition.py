"""Spatial partitions of points: into regions that are fitted separately, and into close pairs."""

import math
from typing import NamedTuple

import numpy as np

from autostack.core import Array
from autostack.models.distances import compute_distances

_MAX_PAIRING_POINTS = 600  # a point's partner is searched for in a region of this size
_THRESHOLD_OFFSET = 1e-4


class Partition(NamedTuple):
    """A complete binary tree of hyperplanes.

    Attributes:
        normals: Each split's normal vector, in breadth-first order. Shape (splits, dimensions).
        thresholds: A point goes right if its product with the normal is higher. Shape (splits,).
        regions: The indices of the points of each leaf, from left to right.
    """

    normals: Array
    thresholds: Array
    regions: list[Array]


def split_points(
    points: Array, max_size: int, overlap: float, rng: np.random.Generator
) -> Partition:
    """Halve the points recursively, along a direction of high variance.

    The direction is one power iteration from a random vector, so each fold model has other regions.

    Args:
        points: Shape (points, dimensions), float32.
        max_size: Maximum number of points in a region.
        overlap: The fraction of a split's points that both sides get, so that a local model also
            learns from the points just beyond its boundary.
        rng: The source of randomness.

    Returns:
        The partition.
    """
    normals, thresholds, regions = [], [], [np.arange(len(points))]
    while len(regions[0]) > max_size:
        parents, regions = regions, []
        for rows in parents:
            centered = points[rows] - points[rows].mean(axis=0)
            normal = rng.standard_normal(len(rows), np.float32) @ centered @ (centered.T @ centered)
            normal /= np.abs(normal).max() + 1e-30
            projections = points[rows] @ normal
            normals.append(normal)
            median = np.median(projections)
            # The offset keeps rounding from deciding the side of a point that occurs repeatedly.
            thresholds.append(median + _THRESHOLD_OFFSET * (1 + abs(median)))
            ordered = rows[np.argsort(projections)]
            overlap_count = math.floor(len(rows) * overlap / 2)
            middle = (len(rows) + 1) // 2
            regions += [ordered[: middle + overlap_count], ordered[middle - overlap_count :]]
    stacked_normals = np.array(normals, np.float32).reshape(-1, points.shape[1])
    return Partition(stacked_normals, np.array(thresholds, np.float32), regions)


def pair_points(points: Array, rng: np.random.Generator) -> Array:
    """Match each point with its nearest unmatched neighbor, the closest points first.

    Args:
        points: Shape (points, dimensions), float32.
        rng: The source of randomness.

    Returns:
        The group index of each point, shape (points,). An odd point joins its nearest neighbor's
        pair, so every group has two or three points.
    """
    group_ids = np.arange(len(points))
    for rows in split_points(points, _MAX_PAIRING_POINTS, 0, rng).regions:
        centered = points[rows] - points[rows].mean(axis=0)
        distances = compute_distances(centered, centered)
        np.fill_diagonal(distances, np.inf)
        penalties = np.zeros(len(rows), np.float32)  # infinite once a point is matched
        for index in np.argsort(distances.min(axis=1)).tolist():
            if not penalties[index]:
                penalties[index] = np.inf
                partner = (distances[index] + penalties).argmin()
                if penalties[partner]:
                    group_ids[rows[index]] = group_ids[rows[distances[index].argmin()]]
                else:
                    group_ids[rows[partner]] = rows[index]
                    penalties[partner] = np.inf
    return np.unique(group_ids, return_inverse=True)[1]
