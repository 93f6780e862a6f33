"""Sessions that stay in a department until a trigger product moves them to the next one."""

import numpy as np
import pandas as pd

from graphrec.demo.base import Example

DEPARTMENTS = ["camping", "hiking", "cycling", "running", "cooking", "baking", "gardening", "painting"]
NUM_PRODUCTS = 25  # Per department.
TRIGGER_PRODUCTS = [2, 6, 10]  # The products after which most sessions switch department.


def example(rows: int = 15_000, seed: int = 0) -> Example:
    """An item's id starts with its department, which is not a model input."""
    rng = np.random.default_rng(seed)
    num_departments, max_length = len(DEPARTMENTS), 9
    num_sessions = rows // 2 + 1  # Each has at least 2 clicks.
    popularity = 1 / np.sqrt(np.arange(1, NUM_PRODUCTS + 1))
    product = rng.choice(NUM_PRODUCTS, (num_sessions, max_length), p=popularity / popularity.sum())
    switches = np.isin(product, TRIGGER_PRODUCTS) & (rng.random(product.shape) < 0.9)
    department = (
        rng.integers(num_departments, size=(num_sessions, 1)) + switches.cumsum(1) - switches
    ) % num_departments
    is_noise = rng.random(product.shape) < 0.05  # A random click with a short dwell.
    department = np.where(is_noise, rng.integers(num_departments, size=product.shape), department)
    dwell = rng.gamma(4, np.where(is_noise, 1, 15))
    seconds = 90 * np.arange(num_sessions)[:, None] + np.ceil(dwell).cumsum(1) - np.ceil(dwell)
    click_indices = np.nonzero(np.arange(max_length) < rng.integers(2, max_length + 1, (num_sessions, 1)))
    session, step = (x[:rows] for x in click_indices)
    names = np.array([[f"{name}-{number + 1:02}" for number in range(NUM_PRODUCTS)] for name in DEPARTMENTS])
    table = {
        "session": np.char.add("visit", session.astype(str)),
        "item": names[department[session, step], product[session, step]],
        "time": pd.Timestamp("2024-05-01") + pd.to_timedelta(seconds[session, step], unit="s"),
    }
    return Example(pd.DataFrame(table))
