"""Runs a script as a module of the given name, and reports a module that it could not import.

Arguments: SCRIPT NAME REPORT.
"""

from __future__ import annotations

import sys

sys.path[:] = [folder for folder in sys.path if folder]

import linecache
import os
import traceback
from types import ModuleType


def missing_module(error: BaseException | None) -> str | None:
    """Libraries wrap the error, as pandas does when it lacks openpyxl."""
    for _ in range(10):
        if isinstance(error, ModuleNotFoundError) and error.name:
            is_installable = "." not in error.name and error.name not in getattr(sys, "stdlib_module_names", ())
            return error.name if is_installable else None
        # Any other error may have come after the script had dealt with the missing module.
        error = error and (error.__cause__ or (error.__context__ if isinstance(error, ImportError) else None))
    return None


def save_shown_figures(source: str) -> None:
    """With no display, a figure that is only shown would be lost."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot and ".show(" in source and "savefig" not in source:
        os.makedirs("outputs", exist_ok=True)
        names = (f"outputs/figure-{number}.png" for number in range(1, sys.maxsize))
        for figure in pyplot.get_fignums():
            pyplot.figure(figure).savefig(next(name for name in names if not os.path.exists(name)))


def enter_workspace(source: str) -> None:
    own = [os.getcwd(), os.path.abspath("skills")]
    sys.path[:0] = own
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*own, os.environ.get("PYTHONPATH")]))
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    os.environ["VIRTUAL_ENV"] = sys.prefix
    if "outputs/" in source and not os.path.lexists("outputs"):
        try:
            os.mkdir("outputs")
        except OSError:
            pass


def main() -> None:
    _, script, name, report = sys.argv
    with open(script, encoding="utf-8") as file:
        source = file.read()
    enter_workspace(source)
    module = sys.modules[name] = ModuleType(name)
    module.__file__, module.__package__ = script, name.rpartition(".")[0]
    sys.argv[:] = ["script.py"]
    linecache.cache["<script>"] = (len(source), None, source.splitlines(True), "<script>")
    try:
        exec(compile(source, "<script>", "exec", dont_inherit=True), module.__dict__)  # noqa: S102
        save_shown_figures(source)
    except SystemExit:
        if name == "__main__":
            raise
        sys.exit("Importing it ends the program. Put that under if __name__ == '__main__'.")
    except Exception as error:  # noqa: BLE001
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        if missing := missing_module(error):
            with open(report, "w", encoding="utf-8") as file:
                file.write(missing)
        sys.exit(1)


# The script takes this module's place, which must not end its life.
runner = sys.modules[__name__]
main()
