"""Takes the README's picture: the real binary in tmux, with real tools and a scripted model.

Usage: python3 benches/screenshot.py target/release/hakase docs/tui.png

Needs tmux, Pillow and the DejaVu fonts.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from scripted import Json, Request, calls, serve

COLUMNS, ROWS = 150, 44
CELL_WIDTH, CELL_HEIGHT, FONT_SIZE, MARGIN = 12, 24, 20, 16
ANSI = ["#000000", "#f7768e", "#9ece6a", "#e0af68", "#7aa2f7", "#bb9af7", "#7dcfff", "#c0caf5"]
SOURCE = "def mean(values):\n    total = sum(values)\n    return total / len(values)\n"
PROMPT = "The weekly report crashes on regions with no sales. Fix it, then check the other reports."
FINDING = """## The cause

`mean` divides by **zero** when a region has no rows:

| Region | Rows | Mean |
|---|--:|--:|
| North | 412 | 38.20 |
| Islands | 0 | *crash* |

It should give no value, which the report prints as a dash:

```python
assert mean([]) is None  # not 0, which would look like a real figure
```"""


def script(request: Request) -> Iterator[Json]:
    messages = request.messages
    step, goal = sum(message["role"] == "assistant" for message in messages), messages[1]["content"]
    if "Audit" in goal:
        yield calls(("read_file", {"path": "stats.py"})) if step == 0 else {"content": "No other division is unguarded."}
    elif "Run" in goal:
        yield calls(("system_exec", {"command": "sleep 60 # until the export is written"}))
    elif step == 0:
        titles = ["Fix the crash", "Check the other reports"]
        yield calls(
            *[("task", {"action": "create", "title": title}) for title in titles],
            ("system_exec", {"command": "python3 -c 'from stats import mean; mean([])'"}),
        )
    elif step == 1:
        yield {"content": FINDING}
        change = {"old_string": "    total =", "new_string": "    if not values:\n        return None\n    total ="}
        yield calls(
            ("patch", {"path": "stats.py", **change}), ("task", {"action": "update", "id": "1", "status": "completed"})
        )
    else:
        goals = ["Audit the divisions in stats.py", "Run the monthly report", "Run the yearly report"]
        yield calls(*[("delegate_task", {"goal": goal}) for goal in goals])


def colour(number: int) -> str:
    if number < 16:
        return ANSI[number % 8]
    steps = [(number - 16) // unit % 6 for unit in (36, 6, 1)]
    levels = [8 + 10 * (number - 232)] * 3 if number > 231 else [step and 55 + 40 * step for step in steps]
    return "#" + bytes(levels).hex()


def cells(capture: str) -> Iterator[tuple[int, int, str, set[int], str | None]]:
    """Each character of `tmux capture-pane -e`, with its column, row, attributes and colour."""
    attributes: set[int] = set()
    ink: str | None = None
    column = row = 0
    for match in re.finditer(r"\x1b\[([\d;]*)m|(.)", capture, re.DOTALL):
        if match[2] == "\n":
            column, row = 0, row + 1
        elif match[2]:
            yield column, row, match[2], attributes, ink
            column += 2 if unicodedata.east_asian_width(match[2]) == "W" else 1
        codes = iter([] if match[2] else [int(code or 0) for code in match[1].split(";")])
        for code in codes:
            if code == 0:
                attributes, ink = set(), None
            elif code < 10:
                attributes = attributes | {code}
            elif code == 38:
                _, ink = next(codes), colour(next(codes))
            elif 30 <= code < 40:
                ink = colour(code - 30) if code < 38 else None


def picture(capture: str, columns: int, rows: int, paper: str = "#1a1b26", plain: str = "#c0caf5") -> Image.Image:
    image = Image.new("RGB", (columns * CELL_WIDTH + 2 * MARGIN, rows * CELL_HEIGHT + 2 * MARGIN), paper)
    draw = ImageDraw.Draw(image)
    names = ["SansMono", "SansMono-Bold", "SansMono-Oblique", "Sans"]
    regular, bold, italic, symbols = (ImageFont.truetype(f"DejaVu{name}.ttf", FONT_SIZE) for name in names)
    for column, row, character, attributes, ink in cells(capture):
        x, y = MARGIN + column * CELL_WIDTH, MARGIN + row * CELL_HEIGHT
        fill = ink or plain
        if 2 in attributes:
            fill = "#" + bytes((a + b) // 2 for a, b in zip(*(bytes.fromhex(c[1:]) for c in (fill, paper)))).hex()
        if 7 in attributes:
            draw.rectangle((x, y, x + CELL_WIDTH, y + CELL_HEIGHT), fill)
            fill = paper
        is_braille = unicodedata.name(character, "").startswith("BRAILLE")
        font = symbols if is_braille else bold if 1 in attributes else italic if 3 in attributes else regular
        draw.text((x, y), character, fill, font)
        if 4 in attributes:
            draw.line((x, y + CELL_HEIGHT - 3, x + CELL_WIDTH, y + CELL_HEIGHT - 3), fill)
    return image


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        work, env = Path(home, "reports"), serve(script, home)
        for folder in (work, Path(home, ".hakase")):
            folder.mkdir()
        Path(work, "stats.py").write_text(SOURCE)
        settings = {"context_tokens": 200_000, "prices": {"scripted": {"input": 3, "output": 15}}}
        Path(home, ".hakase", "config.json").write_text(json.dumps(settings))

        def tmux(*words: str) -> str:
            return subprocess.check_output(["tmux", "-u", "-S", f"{home}/tmux", *words], env=env, cwd=work, text=True)

        command = [str(Path(sys.argv[1]).resolve()), "--session", "weekly", PROMPT]
        tmux("new-session", "-d", "-x", str(COLUMNS), "-y", str(ROWS), *command)
        try:
            time.sleep(4)
            picture(tmux("capture-pane", "-p", "-e"), COLUMNS, ROWS).quantize(128).save(sys.argv[2], optimize=True)
        finally:
            tmux("kill-server")


if __name__ == "__main__":
    main()
