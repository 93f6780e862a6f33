"""Scores, metrics and top-k lists."""
