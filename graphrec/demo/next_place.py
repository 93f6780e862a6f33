"""Periodic check-ins: the hour determines the next category, and distance the place within it."""

import numpy as np
import pandas as pd

from graphrec.demo.base import Example
from graphrec.graph.geo import haversine_km

TYPICAL_HOURS = {"cafe": 7, "office": 9, "restaurant": 13, "gym": 18, "bar": 20, "home": 22}
FIXED_CATEGORIES = ("office", "home")  # One place per user. Others are a favorite or near the last place.
CENTER, FIRST_DAY = (48.8566, 2.3522), "2024-03-04"
CHECKINS_PER_USER = 60


def example(rows: int = 20_000, seed: int = 0) -> Example:
    """Users skip categories at random, so only the query time determines the next one."""
    rng = np.random.default_rng(seed)
    names, hours = np.array(list(TYPICAL_HOURS)), np.array(list(TYPICAL_HOURS.values()))
    num_users, num_categories = max(rows // CHECKINS_PER_USER, 2), len(names)
    per_category = int(np.clip(num_users // 3, 5, 200))
    position = CENTER + rng.normal(0, (0.02, 0.03), (num_categories, per_category, 2))
    favorite = rng.integers(per_category, size=(num_users, num_categories))

    day, category = np.divmod(
        rng.integers(1, num_categories + 1, (CHECKINS_PER_USER, num_users)).cumsum(0), num_categories
    )
    place, location = np.empty_like(category), position[-1, favorite[:, -1]]
    for step, next_category in enumerate(category):
        distance = haversine_km(location[:, None], position[next_category])
        nearby = (rng.gumbel(size=distance.shape) - distance / 0.3).argmax(1)
        is_favorite = np.isin(names[next_category], FIXED_CATEGORIES) | (rng.random(num_users) < 0.5)
        place[step] = np.where(is_favorite, favorite[np.arange(num_users), next_category], nearby)
        location = position[next_category, place[step]]

    minutes = (day * 24 + hours[category]) * 60 + rng.integers(60, size=category.shape)
    category, place = category.ravel(), place.ravel()  # type: ignore[assignment]
    table = pd.DataFrame(
        {
            "user": np.tile([f"person{n}" for n in range(num_users)], CHECKINS_PER_USER),
            "place": np.char.add(names[category], place.astype(str)),
            "time": pd.Timestamp(FIRST_DAY) + pd.to_timedelta(minutes.ravel(), "min"),
            "lat": position[category, place, 0].round(5),
            "lon": position[category, place, 1].round(5),
            "category": names[category],
        }
    )
    return Example(table.sort_values("time", kind="stable", ignore_index=True))
