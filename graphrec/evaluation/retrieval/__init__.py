"""Candidates for top-k lists in large catalogs, which the full model then ranks."""
