"""Backbone hydrogen bonds and solvent-accessible surface. Coordinates are in angstroms."""

from typing import Any

import numpy as np

from bio_ctxscore.kernels.host import inline, kernel
from bio_ctxscore.kernels.vector import load8, maximum, multiply_add, splat, store

N, CA, C, OXYGEN = range(4)
SURFACE_POINTS = 192
_PROBE = 1.4
_BOND_REACH = 9.0  # Between C-alpha atoms.
_BOND_ENERGY = -0.5  # kcal/mol


@inline
def _distance(a: Any, b: Any) -> float:
    return np.sqrt((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2)


def cell_index(points: Any, size: float) -> tuple[Any, Any, Any]:
    """Return the points in order of their grid cell, and for each the (9,) ranges of that order that lie near it."""
    cells = np.floor((points - points.min(axis=0)) / size).astype(np.int64) + 1
    _, rows, columns = cells.max(axis=0) + 2
    keys = (cells[:, 0] * rows + cells[:, 1]) * columns + cells[:, 2]
    order = np.argsort(keys, kind="stable")
    occupied, cell = np.unique(keys, return_inverse=True)
    around = occupied[:, None] + np.array([(x * rows + y) * columns for x in (-1, 0, 1) for y in (-1, 0, 1)])
    return order, np.searchsorted(keys[order], around - 1)[cell], np.searchsorted(keys[order], around + 2)[cell]


@kernel
def hydrogen_bonds(backbone: Any, hydrogens: Any, donates: Any, order: Any, starts: Any, stops: Any) -> Any:
    """Return (residues, 2): the two carbonyls that each amide bonds best by Kabsch and Sander's energy, or -1."""
    acceptors = np.full((len(backbone), 2), -1, np.int64)
    for donor in range(len(backbone)):
        best = second = _BOND_ENERGY
        amide, hydrogen = backbone[donor, N], hydrogens[donor]
        for part in range(9 if donates[donor] else 0):
            for k in order[starts[donor, part] : stops[donor, part]]:
                if donor - 1 <= k <= donor or _distance(backbone[donor, CA], backbone[k, CA]) >= _BOND_REACH:
                    continue
                carbon, oxygen = backbone[k, C], backbone[k, OXYGEN]
                attraction = 1 / _distance(hydrogen, oxygen) + 1 / _distance(amide, carbon)
                energy = 27.888 * (1 / _distance(amide, oxygen) + 1 / _distance(hydrogen, carbon) - attraction)
                if energy < best:
                    acceptors[donor, 1], acceptors[donor, 0], second, best = acceptors[donor, 0], k, best, energy
                elif energy < second:
                    acceptors[donor, 1], second = k, energy
    return acceptors


def bond_index(backbone: Any) -> tuple[Any, Any, Any]:
    return cell_index(backbone[:, CA], _BOND_REACH)


@kernel
def _exposed_shares(atoms: Any, radii: Any, sphere: Any, order: Any, starts: Any, stops: Any) -> Any:
    shares, depth = np.empty(len(atoms)), np.empty(SURFACE_POINTS, np.float32)
    for a in range(len(atoms)):
        depth[:] = -1
        for part in range(9):
            for b in order[starts[a, part] : stops[a, part]]:
                x, y, z = atoms[b, 0] - atoms[a, 0], atoms[b, 1] - atoms[a, 1], atoms[b, 2] - atoms[a, 2]
                square = x * x + y * y + z * z
                if a == b or square >= (radii[a] + radii[b]) ** 2:
                    continue
                # Atom b buries the cap of directions whose projection on (x, y, z) passes the limit.
                limit = splat(load8(depth, 0), (radii[b] ** 2 - radii[a] ** 2 - square) / (2 * radii[a]))
                for at in range(0, SURFACE_POINTS, 8):
                    inside = multiply_add(
                        load8(sphere, at), x, multiply_add(load8(sphere, SURFACE_POINTS + at), y, limit)
                    )
                    inside = multiply_add(load8(sphere, 2 * SURFACE_POINTS + at), z, inside)
                    store(depth, at, maximum(load8(depth, at), inside))
        exposed = 0
        for point in range(SURFACE_POINTS):
            exposed += depth[point] <= 0
        shares[a] = exposed / SURFACE_POINTS
    return shares


def accessible_areas(atoms: Any, radii: Any) -> Any:
    """Return each atom's area in square angstroms, by Shrake and Rupley's test points."""
    heights = (2 * np.arange(SURFACE_POINTS) + 1) / SURFACE_POINTS - 1
    turns = np.pi * (3 - np.sqrt(5)) * np.arange(SURFACE_POINTS)
    sphere = np.array([np.cos(turns), np.sin(turns), heights]) * [*[np.sqrt(1 - heights**2)] * 2, np.ones_like(heights)]
    radii = radii + _PROBE
    return (
        4
        * np.pi
        * radii**2
        * _exposed_shares(atoms, radii, sphere.astype(np.float32), *cell_index(atoms, 2 * radii.max()))
    )
