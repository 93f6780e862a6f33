"""A shop's export: orders of several lines, with repeat purchases, guest checkouts and returns."""

import numpy as np
import pandas as pd

COLORS = ["red", "blue", "ivory", "green", "black", "pink"]
PRODUCTS = ["mug", "plate", "lantern", "candle", "napkins", "tray", "vase", "cushion"]
COLLECTIONS = ["Harbor", "Meadow", "Orchard", "Nordic", "Regency", "Safari", "Tuscan", "Willow"]


def generate_orders(num_orders: int = 600, seed: int = 0) -> pd.DataFrame:
    """Return one row per order line. Each customer reorders a few items, and explores one collection."""
    rng, num_customers, size = np.random.default_rng(seed), max(num_orders // 6, 1), len(COLORS) * len(PRODUCTS)
    titles = np.array([f"{a} {b} {c}" for a in COLLECTIONS for b in COLORS for c in PRODUCTS])
    staples = rng.integers(len(titles), size=(num_customers, 4))
    order = np.arange(num_orders).repeat(rng.integers(2, 9, num_orders))
    customer, count = rng.integers(num_customers, size=num_orders)[order], len(order)
    explored = customer % len(COLLECTIONS) * size + rng.integers(size, size=count)
    item = np.where(rng.random(count) < 0.5, staples[customer, rng.integers(4, size=count)], explored)
    columns = {
        "order_no": 5000 + order,
        "customer_id": pd.Series([f"C{n}" for n in customer]).mask(rng.random(num_orders)[order] < 0.1),
        "sku": [f"S{n}" for n in item],
        "description": titles[item],
        "quantity": np.where(rng.random(count) < 0.02, -1, rng.integers(1, 5, count)),
        "ordered_at": pd.Timestamp("2025-01-06 09:00") + pd.to_timedelta(5 * order, "h"),
    }
    return pd.DataFrame(columns).drop_duplicates(["order_no", "sku"], ignore_index=True)
