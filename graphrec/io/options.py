"""Options for reading a file."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, field_validator


def split_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


Names = Annotated[list[str], BeforeValidator(split_commas)]


class ReadOptions(BaseModel):
    no_header: bool = Field(False, description="The first row is data. Columns are named c1, c2, ...")
    columns: Names = Field([], description="The column names of a file without a header.")
    sep: Annotated[str, Field(min_length=1)] | None = Field(None, description="The column separator.")
    encoding: str = Field("utf-8", description="The character encoding of delimited text.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark, for values such as 1,234.")

    _override_names: frozenset[str] | None = None

    @field_validator("sep")
    @classmethod
    def _parse_tab(cls, sep: str | None) -> str | None:
        return "\t" if sep in ("\\t", "tab") else sep

    def merge(self, overrides: "ReadOptions | None") -> Self:
        """Apply the fields set in `overrides`. The other options were given for another table, and become defaults."""
        names = overrides.model_fields_set if overrides else set()
        merged = self.model_copy(update={name: getattr(overrides, name) for name in names})
        merged._override_names = frozenset(names).union(self._override_names or ())
        return merged

    def is_explicit(self, name: str) -> bool:
        """Whether the option was given for the table being read, so that the file's content cannot override it."""
        return bool(getattr(self, name)) and (self._override_names is None or name in self._override_names)

    def has_role_name(self, names: Sequence[str]) -> bool:
        """Whether `names` holds a conventional column name, which identifies a header. For subclasses to override."""
        return False

    def get_column_lists(self) -> list[list[str]]:
        """Return the alternative column names of a file without a header. For subclasses to extend."""
        return [self.columns]
