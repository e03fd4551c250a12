"""For the fields of stored records."""

from typing import Any

from pydantic import ValidationError, ValidatorFunctionWrapHandler, WrapValidator
from pydantic_core import PydanticUseDefault


def _or_default(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(value)
    except ValidationError:
        raise PydanticUseDefault from None


OR_DEFAULT = WrapValidator(_or_default)
"""Marks a field that a record can do without. If it is malformed, it gets its default."""
