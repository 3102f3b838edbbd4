"""The test plan: the testpoints, joined to the tests that claim them, as the manual's tables."""

import re
import tomllib
from pathlib import Path

from .markers import TESTS

PAGE = TESTS.parent / "docs" / "verification.md"
SECTIONS = tomllib.loads(Path(__file__).with_name("testpoints.toml").read_text("utf-8"))
_TABLE = re.compile(r"^(<!-- plan: (\S+) -->\n).*?^(<!-- end -->)", re.MULTILINE | re.DOTALL)


class Plan:
    def __init__(self, functions, sections=SECTIONS):
        self.functions, self.sections = functions, sections

    def tests(self, point):
        return [function for function in self.functions if point in function.covers]

    def gaps(self):
        """A message for each testpoint, marker or promise that lacks its counterpart."""
        points = [point for section in self.sections.values() for point in section["points"]]
        for point in points:
            if not self.tests(point):
                yield f"no test covers {point}"
        for function in self.functions:
            if function.covers and not function.name.startswith("test_"):
                yield f"{function.name} has a `covers` marker, but pytest does not collect it"
            for point in function.covers:
                if point not in points:
                    yield f"{function.name} covers {point}, which is not in testpoints.toml"
        for promise in self.sections["promises"]["points"]:
            if not any(test.quick for test in self.tests(promise)):
                yield f"the quick suite has no test of the promise {promise}"

    def fill(self, page):
        """Rewrites what stands between each `<!-- plan: SECTION -->` and its `<!-- end -->`."""
        places = [match[2] for match in _TABLE.finditer(page)]
        if odd := sorted(set(places) ^ self.sections.keys()):
            raise ValueError(
                f"only one of {PAGE.name} and testpoints.toml has the section {', '.join(odd)}"
            )
        return _TABLE.sub(lambda match: f"{match[1]}\n{self._table(match[2])}\n{match[3]}", page)

    def _table(self, name):
        section = self.sections[name]
        lines = [f"| Testpoint | {section['column']} | Tests |\n", "|---|---|---|\n"]
        for point, description in section["points"].items():
            tests = ", ".join(sorted({f"`{test.name}`" for test in self.tests(point)}))
            lines.append(f"| `{point}` | {description} | {tests} |\n")
        return "".join(lines)
