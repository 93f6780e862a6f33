"""Format-1 weight keys of the layers in `graphrec.nn`, as `(regex, replacement)`."""

WEIGHT_RENAMES: list[tuple[str, str]] = [
    (r"\.precision$", ".l2_per_field"),
    (r"\.squares$", ".adagrad_state_sum"),
    (r"\.open$", ".edge_mask"),
    (r"\.ends\.weight$", ".projection.weight"),
    (r"^update\.from_(message|state)$", r"update.\1_weight"),
]
