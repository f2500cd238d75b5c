"""Reads the text that `clang -Xclang -ast-dump` prints."""

import re
from dataclasses import dataclass, field

LINE = re.compile(r"([|` ]*)-(\w+)(?: (0x\w+))?(.*)")
PLACE = re.compile(r"(<stdin>|[\w./+-]+):(\d+):\d+")
TYPE = re.compile(r"'([^']*)'(?::'([^']*)')?")
NAME = re.compile(r"(\w+)(?: definition)? *(?:'|$)")
TARGET = re.compile(r" (0x\w+)")


@dataclass(eq=False, slots=True)
class Node:
    kind: str
    address: str
    text: str
    place: str
    parent: "Node | None"
    children: list["Node"] = field(default_factory=list)

    @property
    def type(self) -> str:
        """With typedefs resolved."""
        found = TYPE.search(self.text)
        return (found[2] or found[1]) if found else ""

    @property
    def name(self) -> str:
        """What a declaration declares."""
        found = NAME.search(self.text) if self.kind.endswith("Decl") else None
        return found[1] if found else ""

    @property
    def target(self) -> str:
        """The address of the declaration that an expression names."""
        found = TARGET.search(self.text) if self.kind in ("DeclRefExpr", "MemberExpr") else None
        return found[1] if found else ""

    def enclosing(self, kinds: set[str]) -> "Node | None":
        node = self.parent
        while node and node.kind not in kinds:
            node = node.parent
        return node


def parse_tree(dump: str, skipped_file: str) -> list[Node]:
    """The nodes in order, without the compiler's own declarations and those of `skipped_file`."""
    nodes: list[Node] = []
    ancestors: list[Node] = []
    skipped_depth = None
    file, number = "", ""

    for line in dump.splitlines():
        parts = LINE.match(line)
        if not parts:
            continue
        depth, kind, text = len(parts[1]) // 2, parts[2], parts[4]

        # A place names its file and its line only where they differ from those printed last.
        place = ""
        for name, number in PLACE.findall(text.partition("'")[0]):
            file = file if name == "line" else name
            place = place or f"{file}:{number}"
        place = place or f"{file}:{number}"

        if skipped_depth is not None and depth > skipped_depth:
            continue
        is_skipped = kind.endswith("Decl") and (" implicit " in text or (depth == 0 and file.endswith(skipped_file)))
        skipped_depth = depth if is_skipped else None
        if is_skipped:
            continue

        del ancestors[depth:]
        node = Node(kind, parts[3] or "", text, place, ancestors[-1] if ancestors else None)
        if node.parent:
            node.parent.children.append(node)
        ancestors.append(node)
        nodes.append(node)
    return nodes
