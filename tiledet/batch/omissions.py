"""All that a run passes over without failing. Each cause gets one line, however many it touches."""

import logging
from pathlib import PurePath

log = logging.getLogger(__name__)

_MOST_NAMED = 6  # in one line


class Omissions:
    def __init__(self) -> None:
        self._names: dict[tuple[str, str], dict[str, None]] = {}

    def add(self, what: str, name: object, why: str) -> None:
        """The three parts of a sentence, such as: Left out, a.mp4: a folder's videos are not searched."""
        self._names.setdefault((what, why), {})[str(name)] = None

    def tell(self) -> dict[str, list[str]]:
        """Log a line for each cause, with a name of each type of file, and give all the names."""
        for (what, why), names in self._names.items():
            examples: dict[str, str] = {}
            for name in names:
                examples.setdefault(PurePath(name).suffix.lower(), name)
            named = list(examples.values())[:_MOST_NAMED]
            others = f" and {len(names) - len(named):,} more ({len(names):,} in all)" * (
                len(names) > len(named)
            )
            log.warning("%s %s%s: %s.", what, ", ".join(named), others, why)
        return {f"{what}: {why}": list(names) for (what, why), names in self._names.items()}
