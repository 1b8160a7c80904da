"""Times the knowledge commands on a vault of generated notes."""

import itertools
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

ROUNDS = 21
WORDS_IN_NOTE = 300


def fill(vault: Path, notes: int) -> list[str]:
    """Writes the notes into 100 folders. Returns their words, the commonest first."""
    rng = random.Random(1)
    words = ["".join(rng.choices("abcdefghiklmnoprstuw", k=rng.randint(4, 9))) for _ in range(30_000)]
    zipf = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    for number in range(notes):
        body = " ".join(rng.choices(words, cum_weights=zipf, k=WORDS_IN_NOTE))
        links = " ".join(f"[[note-{rng.randrange(notes)}]]" for _ in range(3))
        file = vault / f"folder-{number % 100}" / f"note-{number}.md"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"---\ntitle: {rng.choice(words)} {number}\ntags: [t{number % 50}]\n---\n{body}\n\n{links}\n")
    return words


def on_vault(binary: Path, notes: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        vault = Path(scratch, "work/knowledge")
        words = fill(vault, notes)
        env = {"HOME": scratch, "PATH": os.environ["PATH"]}

        def timed(*args: str) -> float:
            began = time.perf_counter()
            subprocess.run([binary, "knowledge", *args], cwd=vault.parent, env=env, check=True, capture_output=True)
            return (time.perf_counter() - began) * 1000

        def after_edit(number: int) -> float:
            (vault / "folder-0/note-0.md").write_text(f"Edit {number}")
            return timed("search", words[500])

        time.sleep(0.1)
        print(f"{notes} notes; first search, which builds the index: {timed('search', words[500]):.0f} ms")
        cases = {
            "search, two ordinary words": [timed("search", words[100], words[500]) for _ in range(ROUNDS)],
            "search, a word in every note": [timed("search", words[0]) for _ in range(ROUNDS)],
            "search after an outside edit": [after_edit(number) for number in range(ROUNDS)],
            "create": [timed("create", f"New {number}", "--content", "[[note-1]]") for number in range(ROUNDS)],
            "read, with backlinks": [timed("read", "note-1") for _ in range(ROUNDS)],
        }
        for name, times in cases.items():
            print(f"{name}: median {statistics.median(times):.1f} ms")


def measure(binary: Path) -> None:
    for notes in (1_000, 10_000):
        on_vault(binary, notes)
