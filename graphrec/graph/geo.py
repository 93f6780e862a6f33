"""Great-circle distances. An unknown position is NaN, and so is every distance to it."""

import numpy as np

EARTH_RADIUS_KM = 6371.0088
EPSILON = 4e-16  # Subtracted, so that a point is exactly 0 km from itself despite rounding.


def to_unit_vectors(degrees: np.ndarray) -> np.ndarray:
    """Convert `[..., 2]` latitudes and longitudes to `[..., 3]` unit vectors."""
    lat, lon = np.moveaxis(np.radians(degrees, dtype=np.float64), -1, 0)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def compute_arc_km(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the distance between `[..., 3]` unit vectors, from their chord."""
    chord = a - b
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(np.sqrt(np.einsum("...i,...i", chord, chord)) / 2, 1))


def haversine_km(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the distance between `[..., 2]` arrays of latitude and longitude in degrees, which broadcast."""
    return compute_arc_km(to_unit_vectors(a), to_unit_vectors(b))


def compute_pairwise_km(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the float32 `[..., n, m]` distances between float64 unit vectors `[..., n, 3]` and `[..., m, 3]`."""
    haversine = (a * -0.5 @ b.mT + (0.5 - EPSILON)).astype(np.float32)
    return np.arcsin(np.sqrt(haversine.clip(0, 1))) * (2 * EARTH_RADIUS_KM)
