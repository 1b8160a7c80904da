"""Measures the TUI from outside, in a pseudo-terminal of 200 by 50."""

import fcntl
import os
import pty
import select
import sqlite3
import struct
import subprocess
import tempfile
import termios
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median, quantiles

from rig import cpu_microseconds
from scripted import Json, Request, serve

FRAME_END = b"\x1b[?2026l"
LAUNCHES, FRAMES, FILES, IDLE_SECONDS = 21, 200, 100_000, 5
# Longer than the gap by which keys are told from a paste.
KEY_SECONDS = 0.02
ANSWER = "## Result\n\nSome **bold** words, `code` and 中文.\n\n- one\n- two\n\n```python\nprint(1 + 2)\n```\n\nEnd."


def script(_: Request) -> Iterator[Json]:
    yield {"content": ANSWER}


class Tui:
    def __init__(self, binary: Path, env: dict[str, str], work: Path, *arguments: str) -> None:
        self.keys, terminal = pty.openpty()
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
        self.began = time.perf_counter()
        self.process = subprocess.Popen(
            [binary, *arguments], env=env, cwd=work, stdin=terminal, stdout=terminal, start_new_session=True,
            stderr=subprocess.DEVNULL,
        )
        os.close(terminal)

    def until(self, wanted: bytes) -> float:
        """The milliseconds from the launch, or from the last keys, to the end of a frame that holds `wanted`."""
        seen = b""
        while FRAME_END not in seen.partition(wanted)[2]:
            if not select.select([self.keys], [], [], 30)[0]:
                raise TimeoutError(f"{wanted!r} was not drawn")
            seen += os.read(self.keys, 1 << 16)
        return (time.perf_counter() - self.began) * 1000

    def press(self, keys: bytes, wanted: bytes = b"\x1b[?2026h") -> float:
        self.drain(KEY_SECONDS)
        self.began = time.perf_counter()
        os.write(self.keys, keys)
        return self.until(wanted)

    def drain(self, quiet_seconds: float) -> int:
        length = 0
        while select.select([self.keys], [], [], quiet_seconds)[0]:
            length += len(os.read(self.keys, 1 << 16))
        return length

    def read_for(self, seconds: float) -> None:
        """Discards what is drawn meanwhile, so that the TUI is not held up."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and select.select([self.keys], [], [], left)[0]:
            os.read(self.keys, 1 << 16)

    def close(self) -> None:
        self.drain(0.1)
        os.write(self.keys, b"\x03")
        self.process.wait()
        os.close(self.keys)


def lengthen(database: Path, session: str, turns: int) -> None:
    """Repeats the one turn of a session. Each turn is two messages."""
    with sqlite3.connect(database) as journal:
        (length,) = journal.execute("SELECT max(seq) FROM entries WHERE session = ?", [session]).fetchone()
        journal.executemany(
            "INSERT INTO entries (session, seq, agent, at, kind, call, checksum, body) SELECT session, seq + ?, agent,"
            " at, kind, call, checksum, body FROM entries WHERE session = ? AND seq <= ? AND kind != 'pinned'",
            [(turn * length, session, length) for turn in range(1, turns)],
        )


def spread(times: list[float]) -> str:
    return f"median {median(times):.2f} ms, 95% within {quantiles(times, n=20, method='inclusive')[-1]:.2f} ms"


def measure(binary: Path) -> None:
    with tempfile.TemporaryDirectory() as home:
        work, env = Path(home, "work"), serve(script, home)
        work.mkdir()
        firsts = []
        for _ in range(LAUNCHES):
            tui = Tui(binary, env, work)
            firsts.append(tui.until(b"anything"))
            tui.close()
        print(f"first frame: {spread(firsts)}; with a new home folder {firsts[0]:.1f} ms")

        for messages in (100, 10_000):
            session = f"s{messages}"
            subprocess.run([binary, "run", "go", "--session", session], env=env, cwd=work, capture_output=True, check=True)
            lengthen(Path(home, ".hakase", "journal.db"), session, messages // 2)
            tui = Tui(binary, env, work, "--session", session)
            print(f"{messages} messages: history shown after {tui.until(b'End.'):.0f} ms")
            tui.drain(1)
            print(f"  a typed key to its frame: {spread([tui.press(b'x') for _ in range(FRAMES)])}")
            pages = ([b"\x1b[5~"] * 10 + [b"\x1b[6~"] * 10) * (FRAMES // 20)
            print(f"  a page scrolled: {spread([tui.press(key) for key in pages])}")
            tui.drain(1)
            before = cpu_microseconds(tui.process.pid)
            drawn = tui.drain(IDLE_SECONDS)
            used = cpu_microseconds(tui.process.pid) - before
            print(f"  idle for {IDLE_SECONDS} s: {drawn} bytes drawn, {used} µs of CPU")
            tui.close()

        for number in range(FILES):
            file = Path(work, f"module_{number // 100}", f"source_file_{number}.rs")
            file.parent.mkdir(exist_ok=True)
            file.touch()
        tui = Tui(binary, env, work)
        tui.until(b"sandbox")
        print(f"{FILES} files: listed after {tui.press(b'@', b'source_file'):.0f} ms")
        keys = [tui.press(bytes([key])) for key in b"mod77src7712"]
        print(f"  a key in the picker: median {median(keys):.1f} ms, at most {max(keys):.1f} ms")
        tui.close()
