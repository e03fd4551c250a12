"""Reading stored JSON into records, which pydantic checks by their types."""

import json
from functools import cache
from typing import Any, TypeVar, cast

T = TypeVar("T")


def parse_json(kind: type[T], text: bytes) -> T:
    """Return a dataclass, a model or a list of them. Raise a ValueError that names the bad field.

    Python reads the JSON, because pydantic refuses the lone surrogates that file names may have.
    """
    from pydantic import ValidationError  # here, so that `import livetrain` stays quick

    try:
        return _adapter(cast(Any, kind)).validate_python(json.loads(text))
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "the content"
        raise ValueError(f"{field:.80}: {first['msg']}") from None
    except (OverflowError, RecursionError) as error:
        raise ValueError(str(error)) from None


@cache
def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
