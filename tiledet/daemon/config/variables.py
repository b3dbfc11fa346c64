"""`${NAME}` in the configuration's strings, and keeping what it stands for out of every message."""

import re
from collections.abc import Mapping
from urllib.parse import quote

from tiledet.sources.urls import redact

VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")
SHORTEST_SECRET = 4  # to hide a shorter value wherever it occurs would garble every message


class Variables:
    """Fills in values from the environment, and remembers those that are secret."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._secrets: set[str] = set()

    def expand(self, text: str, *, url: bool = False, secret: bool = False) -> str:
        """Raises `KeyError` for a variable that is not set. `$${NAME}` stands for itself."""

        def value_of(match: re.Match[str]) -> str:
            if match[1]:
                return match[0][1:]
            value = self._environment[match[2]]
            if secret:
                # Messages name a URL without its login, but its path may be the key.
                self._secrets |= {value, quote(value, safe=":"), redact(value)}
            before, after = text[: match.start()], text[match.end() :]
            # In a URL's credentials or query the value is data, whatever characters it has.
            is_data = url and "://" in before and ("@" in after or "?" in before)
            return quote(value, safe=":") if is_data else value

        return VARIABLE.sub(value_of, text)

    def hide(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            if len(secret) >= SHORTEST_SECRET:
                text = text.replace(secret, "***")
        return text
