"""What the Edge TPU compiler said, on its console or in its `.log` file."""

import re
from dataclasses import dataclass

MAPPED = "Mapped to Edge TPU"
FOLLOWS_A_CUT = "More than one subgraph is not supported"

_ROW = re.compile(r"^([A-Z][A-Z0-9_]*) +(\d+) +(\S.*?)\s*$", re.MULTILINE)
_FAILURE = re.compile(r"^(Compilation failed.*?|Compilation timeout.*?|Internal compiler error.*?)\s*$", re.M)


@dataclass(frozen=True)
class Row:
    op: str
    count: int
    status: str


@dataclass(frozen=True)
class Log:
    version: str | None
    rows: list[Row]
    failures: list[str]  # with `-d` there can be many before a success
    unreadable: bool  # the compiler could not parse the model
    unknown_op: tuple[str, int] | None  # the op and version that it could not parse

    @property
    def major(self) -> int:
        """The compiler's major version, or 0 if it did not say."""
        return int((self.version or "0").partition(".")[0])

    @property
    def mapped(self) -> int:
        return sum(row.count for row in self.rows if row.status == MAPPED)

    @property
    def reason(self) -> str:
        """The most telling of the failures: the last that says more than that it failed."""
        telling = [line for line in self.failures if not line.endswith("failed!")]
        return (telling or self.failures or [""])[-1]

    @property
    def total(self) -> int:
        return sum(row.count for row in self.rows)


def parse_log(text: str) -> Log:
    def last(pattern: str) -> tuple[str, ...]:
        matches = list(re.finditer(pattern, text))
        return matches[-1].groups() if matches else ()

    version = last(r"Edge TPU Compiler version (\d+[.\d]*)")
    unknown = last(r"Didn't find op for builtin opcode '(\w+)' version '(\d+)'")
    table = re.split(r"Operator +Count +Status", text)[1:][-1:]
    return Log(
        version=version[0] if version else None,
        rows=[Row(op, int(count), status) for op, count, status in _ROW.findall("".join(table))],
        failures=_FAILURE.findall(text),
        unreadable=bool(unknown or last(r"(Model could not be parsed|Invalid model|Model not quantized)")),
        unknown_op=(unknown[0], int(unknown[1])) if unknown else None,
    )
