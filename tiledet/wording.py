"""Numbers and lists as they read in a sentence, and users' text in a table's cell."""

from collections import Counter
from collections.abc import Iterable, Sequence

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", " ")  # a spreadsheet may trim the blanks first


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Sequence[object]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def format_first(names: Iterable[str], most: int = 12) -> str:
    """Such as "cow, goat and 3 more"."""
    listed = list(names)
    return ", ".join(listed[:most]) + f" and {len(listed) - most} more" * (len(listed) > most) or "none"


def format_tally(names: Iterable[str]) -> str:
    """Such as "3 ADD and 1 MUL", the commonest first."""
    return format_list([f"{count} {name}" for name, count in Counter(names).most_common()] or ["none"])


def format_bytes(count: float) -> str:
    if count < 2**10:
        return f"{count:.0f} B"
    return f"{count / 2**10:.1f} KiB" if count < 2**20 else f"{count / 2**20:.2f} MiB"


def format_percent(share: float) -> str:
    return "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}".replace(".0%", "%")


def keep_as_text(text: str, guard: str = "'") -> str:
    """A spreadsheet would run `=1+1.jpg`. With the guard `./` it is text, and still the path of that file."""
    return guard + text if text.startswith(_FORMULA_STARTS) else text
