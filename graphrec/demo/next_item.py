"""Purchases in which the next department depends on two attributes of the last item together."""

import numpy as np
import pandas as pd

from graphrec.demo.base import Example

DEPARTMENTS = ["fashion", "electronics", "garden", "toys", "sports", "books"]
BRANDS = ["Alder", "Birch", "Cedar", "Elm", "Fir", "Hazel"]


def example(rows: int = 30_000, seed: int = 0) -> Example:
    """Neither the department nor the brand alone predicts the next department."""
    rng = np.random.default_rng(seed)
    num_departments, length = len(DEPARTMENTS), 10
    num_users, per_department = max(rows // length, 2), max(rows // 20, 2 * len(BRANDS))
    department = np.repeat(np.arange(num_departments), per_department)
    brand = np.arange(num_departments * per_department) % per_department % len(BRANDS)
    popularity = 1 / np.arange(1, per_department + 1)  # Most items are too rare to memorize.
    popularity /= np.bincount(brand[:per_department], popularity)[brand[:per_department]] * len(BRANDS)
    purchases = [rng.integers(len(department), size=num_users)]
    for _ in range(length - 1):
        next_department = (department[purchases[-1]] + brand[purchases[-1]]) % num_departments
        next_department = np.where(
            rng.random(num_users) < 0.9, next_department, rng.integers(num_departments, size=num_users)
        )
        purchases.append(next_department * per_department + rng.choice(per_department, num_users, p=popularity))
    names = np.array([f"sku{n}" for n in range(len(department))])
    table = pd.DataFrame(
        {
            "user": np.repeat([f"customer{n}" for n in range(num_users)], length),
            "item": names[np.stack(purchases, 1).ravel()],
            "step": np.tile(np.arange(length), num_users),
        }
    )
    items = {"item": names, "department": np.array(DEPARTMENTS)[department], "brand": np.array(BRANDS)[brand]}
    return Example(table, {"items": pd.DataFrame(items)})
