"""Click logs in which known pairs of fields interact."""

import itertools

import numpy as np
import pandas as pd

from graphrec.demo.base import Example

SHOP_FIELDS = {
    "age_group": ["18-24", "25-34", "35-44", "45-54", "55-64", "65+"],
    "gender": ["female", "male", "undisclosed"],
    "region": ["north", "east", "south", "west", "capital", "islands"],
    "loyalty_tier": ["guest", "bronze", "silver", "gold"],
    "device": ["phone", "tablet", "laptop", "desktop"],
    "daypart": ["morning", "noon", "afternoon", "evening", "night"],
    "season": ["spring", "summer", "autumn", "winter"],
    "traffic_source": ["search", "social", "email", "direct", "affiliate"],
    "department": ["fashion", "electronics", "garden", "toys", "sports", "books", "beauty", "grocery"],
    "price_band": ["budget", "standard", "premium", "luxury"],
    "promotion": ["regular price", "10% off", "30% off", "free shipping"],
    "ad_format": ["banner", "carousel", "video", "text"],
}
SHOP_PAIRS = [
    ("age_group", "department"),
    ("season", "department"),
    ("device", "ad_format"),
    ("loyalty_tier", "price_band"),
    ("traffic_source", "promotion"),
]


def example(rows: int = 40_000, seed: int = 0) -> Example:
    """A shop's ad log."""
    return generate_clicks(SHOP_FIELDS, SHOP_PAIRS, rows, np.random.default_rng(seed))


def random_fields(num_fields: int, num_pairs: int, rows: int, seed: int) -> Example:
    """Fields of 4 to 20 values, with `num_pairs` random interacting pairs."""
    rng = np.random.default_rng(seed)
    values = {f"f{n}": [f"v{k}" for k in range(rng.integers(4, 21))] for n in range(num_fields)}
    all_pairs = list(itertools.combinations(values, 2))
    return generate_clicks(
        values, [all_pairs[n] for n in rng.choice(len(all_pairs), num_pairs, replace=False)], rows, rng
    )


def generate_clicks(
    values: dict[str, list[str]], pairs: list[tuple[str, str]], rows: int, rng: np.random.Generator
) -> Example:
    """Every field has a small main effect. A pair's effect has rank 2 and zero marginals."""
    codes = {name: rng.integers(len(labels), size=rows) for name, labels in values.items()}
    logit = sum((rng.normal(0, 0.25, len(values[name]))[codes[name]] for name in values), np.full(rows, -1.0))
    for first, second in pairs:
        left, right = (rng.normal(size=(len(values[name]), 2)) for name in (first, second))
        effect = (left - left.mean(0)) @ (right - right.mean(0)).T
        logit += (effect / effect.std() * rng.uniform(0.4, 0.9))[codes[first], codes[second]]
    probability = 1 / (1 + np.exp(-logit))
    table = pd.DataFrame({name: np.array(values[name])[codes[name]] for name in values})
    return Example(table.assign(clicked=(rng.random(rows) < probability).astype(int)), {}, pairs, probability)
