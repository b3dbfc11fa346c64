"""Users' text in a table's cell."""

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", " ")  # a spreadsheet may trim the blanks first


def keep_as_text(text: str, guard: str = "'") -> str:
    """A spreadsheet would run `=1+1.jpg`. With the guard `./` it is text, and still the path of that file."""
    return guard + text if text.startswith(_FORMULA_STARTS) else text
