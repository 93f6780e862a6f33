"""Samplers and scorers for a request's events, which share the costly state of those for the whole dataset."""

import copy
from functools import cached_property
from typing import Any, Self


class Viewable:
    base: Self | None = None  # What this object is a view of.

    def create_view(self, **attributes: Any) -> Self:
        """Return a shallow copy with these attributes, and without the values of cached properties."""
        view, cls = copy.copy(self), type(self)
        kept = {name: x for name, x in vars(self).items() if not isinstance(getattr(cls, name, None), cached_property)}
        view.__dict__ = kept | attributes | {"base": self}
        return view


class shared_property[T](cached_property[T]):
    """A cached property that newer events and items do not change, so that a view reads it from its `base`."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None or instance.base is None:
            return super().__get__(instance, owner)
        return getattr(instance.base, str(self.attrname))
