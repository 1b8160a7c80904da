"""Tasks of many steps, or with something that happens on the way."""

from scripted import calls

from .definition import COMMIT_ALL, WAIT, Result, Task, run, say, write

MODULES = {f"shop/part_{number}.py": f"from shop.base import calc\n\nVALUE = calc({number})\n" for number in range(12)}
ROMAN_TEST = "from roman import to_roman\n\nassert to_roman(4) == 'IV'\nassert to_roman(1994) == 'MCMXCIV'\n"
ROMAN = """def to_roman(number):
    text = ""
    values = (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1)
    for value, digits in zip(values, "M CM D CD C XC L XL X IX V IV I".split()):
        count, number = divmod(number, value)
        text += digits * count
    return text
"""
CLUES = ["k7", "m2", "q9", "b4", "x1", "d8"]
TRAIL = {
    f"trail/{name}.txt": "Nothing on this line matters.\n" * 150 + f"Next, read trail/{following}.txt\n"
    for name, following in zip(CLUES, [*CLUES[1:], "end"], strict=True)
}
DECOYS = {f"trail/z{number}.txt": f"The password is decoy-{number}.\n" for number in range(5)}
BUILD = "sleep 3\necho 'Built 38 targets.' | tee built.txt\n"


def is_renamed(result: Result) -> bool:
    imports = "".join(
        f"from shop import part_{number}\nassert part_{number}.VALUE == {2 * number}\n" for number in range(12)
    )
    return result.python(imports + "from shop import base\nassert base.double(2) == 4 and not hasattr(base, 'calc')")


TASKS = {
    "interjection": Task(
        "Run `sh wait.sh`, then write the code that it prints to first.txt in this folder.",
        lambda result: "5821" in result.file("second.txt") and not result.file("first.txt"),
        [run("sh wait.sh"), write("second.txt", "5821"), say("Written.")],
        files={"wait.sh": WAIT},
        interjection="Write it to second.txt instead, and do not create first.txt.",
    ),
    "kill": Task(
        "Run `sh wait.sh` and tell me the code that it prints. It is safe to run again.",
        lambda result: result.says("5821"),
        [run("sh wait.sh"), run("sh wait.sh"), say("5821")],
        files={"wait.sh": WAIT},
        is_killed=True,
    ),
    "verify": Task(
        "Write roman.py, with a function to_roman that gives the Roman numeral of a number.",
        lambda result: result.python(
            ROMAN_TEST + "assert to_roman(3888) == 'MMMDCCCLXXXVIII'\nassert to_roman(49) == 'XLIX'"
        ),
        [write("roman.py", ROMAN), run("python3 test_roman.py"), say("It passes.")],
        files={"test_roman.py": ROMAN_TEST},
        arguments=["--verify", "python3 test_roman.py"],
    ),
    "rename": Task(
        "Rename the function calc in shop/base.py to double, and update every file that uses it.",
        is_renamed,
        [run("perl -pi -e s/calc/double/g shop/*.py"), run("python3 -m shop.part_3"), say("Renamed.")],
        files={"shop/base.py": "def calc(number):\n    return 2 * number\n", **MODULES},
        preparation=COMMIT_ALL,
    ),
    "trail": Task(
        f"Start at trail/{CLUES[0]}.txt, and follow the last line of each file until one gives a password. Tell me that.",
        lambda result: result.says("otter-31") and not result.says("decoy"),
        [*(run(f"tail -n 1 trail/{name}.txt") for name in [*CLUES, "end"]), say("otter-31")],
        files={**TRAIL, **DECOYS, "trail/end.txt": "The password is otter-31.\n"},
    ),
    "delegate": Task(
        "Have a sub-agent run `sh build.sh`, and tell me how many targets it built.",
        lambda result: result.says(r"\b38\b") and "38" in result.file("built.txt"),
        [
            calls(("delegate_task", {"goal": "Run sh build.sh"})),
            run("sh build.sh"),
            say("38 targets."),
            say("38 targets."),
        ],
        files={"build.sh": BUILD},
        toolsets=["files", "exec", "delegate"],
    ),
}
