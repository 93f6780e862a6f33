"""The codes that every field reserves, and the codes of a vector's components.

A field's own values start at `FIRST_VALUE`: categories by descending training count, and bins by ascending value.
"""

from typing import Any

PADDING, MISSING, UNSEEN, FIRST_VALUE = range(4)

# A standardized component is rounded to a multiple of VECTOR_STEP, which covers 8 standard deviations on each side.
VECTOR_LEVELS, VECTOR_STEP = 511, 1 / 32
VECTOR_ZERO = FIRST_VALUE + VECTOR_LEVELS // 2


def decode_vector(codes: Any) -> Any:
    """The standardized components of an array or tensor of a vector field's codes; 0 for a reserved code."""
    return (codes - VECTOR_ZERO) * (codes >= FIRST_VALUE) * VECTOR_STEP
