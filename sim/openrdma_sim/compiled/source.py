"""Edits a module so that every line keeps its number, and a traceback leads to the source."""

import ast


class Source:
    def __init__(self, text: str) -> None:
        self.tree = ast.parse(text)
        self._lines = text.split("\n")
        self._edits: list[tuple[int, int, int, str]] = []
        self._additions: dict[int, list[str]] = {}
        self._rewritten: dict[int, str] = {}

    def replace(self, node: ast.expr, text: str) -> None:
        """The expression must be on one line."""
        assert node.lineno == node.end_lineno and node.end_col_offset
        self._edits.append((node.lineno - 1, node.col_offset, node.end_col_offset, text))

    def replace_end(self, node: ast.expr, size: int, text: str) -> None:
        """Its last `size` characters."""
        assert node.end_lineno and node.end_col_offset
        end = node.end_col_offset
        self._edits.append((node.end_lineno - 1, end - size, end, text))

    def rewrite(self, node: ast.stmt | ast.expr, text: str) -> None:
        """All of its lines, whatever else was to change in them."""
        assert node.end_lineno
        self._rewritten |= dict.fromkeys(range(node.lineno, node.end_lineno), "")
        self._rewritten[node.lineno - 1] = text

    def add_after(self, node: ast.stmt, statement: str) -> None:
        """At the same indentation: on its last line, or else on the blank line that follows."""
        assert node.end_lineno
        line, indent = node.end_lineno - 1, " " * node.col_offset
        if isinstance(node, ast.ClassDef) or statement.startswith("def "):
            # The second blank line after a class, as the first may go to one of its methods.
            line = self._lines.index("", line) + isinstance(node, ast.ClassDef)
            self._rewritten.setdefault(line, "")
            statement = statement if line in self._additions else indent + statement
        if statement.strip() not in map(str.strip, self._additions.setdefault(line, [])):
            self._additions[line].append(statement)

    def text(self, appendix: str) -> str:
        lines = [line.encode() for line in (*self._lines, "")]  # Columns count bytes.
        for line, start, end, text in sorted(self._edits, reverse=True):
            lines[line] = lines[line][:start] + text.encode() + lines[line][end:]
        parts = (
            [self._rewritten.get(n, line.decode()), *self._additions.get(n, [])]
            for n, line in enumerate(lines)
        )
        return "\n".join(["; ".join(filter(None, own)) for own in parts] + [appendix])
