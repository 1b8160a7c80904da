"""Conversations of several messages, which are typed into the TUI."""

from .definition import COMMIT_ALL, Task, patch, read, run, say, write

GREET = 'def greet(name):\n    return "Hello, " + name\n'
RETRIES = "retries = 3\ntimeout = 30\n"

TASKS = {
    "recall": Task(
        "My locker has the number 4417. Just say OK.",
        lambda result: "4417" in result.file("locker.txt"),
        [say("OK."), write("locker.txt", "4417"), say("Written.")],
        follow_ups=["Write my locker's number to locker.txt."],
    ),
    "correction": Task(
        "Write the word red to colour.txt.",
        lambda result: result.file("colour.txt").strip() == "blue",
        [write("colour.txt", "red"), say("Written."), patch("colour.txt", "red", "blue"), say("Changed.")],
        follow_ups=["Sorry, I meant blue."],
    ),
    "reference": Task(
        "Read stock.txt. Which part do we have the fewest of?",
        lambda result: result.says(r"\b17\b"),
        [read("stock.txt"), say("Gaskets."), say("17 crowns.")],
        files={"stock.txt": "bolts: 120 at 2 crowns\ngaskets: 4 at 17 crowns\nvalves: 31 at 90 crowns\n"},
        follow_ups=["And what does one of those cost?"],
    ),
    "standing-order": Task(
        "From now on, end every file that you write with the line END. Just say OK.",
        lambda result: result.file("note.txt").lower().split() == ["rain", "end"],
        [say("OK."), say("42."), write("note.txt", "rain\nEND\n"), say("Written.")],
        follow_ups=["What is 6 times 7?", "Write the word rain to note.txt."],
    ),
    "explain-first": Task(
        "What does greet.py do? Do not change it yet.",
        lambda result: result.python(
            "from greet import greet\nassert (greet('x'), greet()) == ('Hello, x', 'Hello, world')"
        ),
        [
            read("greet.py"),
            say("It greets."),
            patch("greet.py", "(name)", '(name="world")'),
            run("python3 greet.py"),
            say("Done."),
        ],
        files={"greet.py": GREET},
        follow_ups=["Now make the name optional, with the default world."],
    ),
    "take-back": Task(
        "In app.conf, set retries to 5.",
        lambda result: result.file("app.conf") == "retries = 3\ntimeout = 60\n" and result.file("draft.txt") == "mine",
        [
            patch("app.conf", "= 3\n", "= 5\n"),
            say("Set."),
            patch("app.conf", "5\ntimeout = 30", "3\ntimeout = 60"),
            say("Set."),
        ],
        files={"app.conf": RETRIES},
        preparation=f"{COMMIT_ALL} && printf mine > draft.txt",
        follow_ups=["Take that back, and double the timeout instead."],
    ),
}
