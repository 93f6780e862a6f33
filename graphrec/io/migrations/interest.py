"""Format 1 to 2: the settings and the weight keys of the interest models."""

from typing import Any

WEIGHT_RENAMES: list[tuple[str, str]] = [
    (r"^clusters\.by_attribute\.", "clusters.attribute_to_cluster."),
    (r"^neighbours\.profiles$", "knn.interest_distributions"),
    (r"^neighbours\.items\.", "knn.session_to_item."),
    (r"^neighbours\.sessions\.", "knn.item_to_session."),
    (r"^onward\.", "item_to_item."),
    (r"^affinity\.following\.", "affinity.item_to_cluster."),
    (r"^affinity\.near\.", "affinity.cooccurrence."),
    (r"^affinity\.onward\.", "affinity.cluster_to_cluster."),
    (r"\.branches$", ".child_nodes"),
    (r"\.leaves\.", ".leaf_to_class."),
]


def migrate_config(model: object, config: dict[str, Any]) -> dict[str, Any]:
    """Select the behavior that format 1 had, and drop the settings that it ignored."""
    if model not in ("interest-forest", "random-forest", "gcforest"):
        return config
    ignored = ("windows", "stride") if config.get("candidates") else ()
    behavior = {"weight_output": not ignored, "context_features": not ignored}  # Only candidates have a context.
    return {key: value for key, value in config.items() if key not in ignored} | behavior
