"""The names of channels: which say something, and which are the same."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

# What programs write where nobody gave a name. Three digits are a wavelength, which is one.
_PLACEHOLDER = re.compile(
    r"(c|ch|chan|channel|w|band)?[:#=.]?(\d\d?|0\d+)?([:/]\d+)*|ch[a-d]|ch[sd]?\d?(t\d)?"
    r"|default|none|null|unknown|unnamed|untitled|n/a|gr[ae]y"
)


def name_key(name: str) -> str:
    """Return what is equal for two spellings of one name, as ``Alexa 488`` and ``alexa_488``."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def find_channels(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Return the index in ``names`` of each wanted name, or None where it is absent.

    No index is given twice. A name that is repeated is matched in its order, and so is the
    empty name of channels that have none.
    """
    places = defaultdict[str, list[int]](list)
    for index, name in enumerate(names):
        places[name_key(name)].append(index)
    return [free.pop(0) if (free := places[name_key(name)]) else None for name in wanted]


def real_names(names: Iterable[object]) -> tuple[str, ...]:
    """Return names with "" for each placeholder, such as ``Ch2``, or nothing if all are such."""
    texts = (" ".join(name.split()) if isinstance(name, str) else "" for name in names)
    found = tuple("" if _PLACEHOLDER.fullmatch(name_key(text)) else text for text in texts)
    is_colour = tuple(map(name_key, found)) == ("red", "green", "blue")
    return found if any(found) and not is_colour else ()
