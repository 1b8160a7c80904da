"""Runs a script as a module of the given name, and reports a module that it could not import.

Arguments: SCRIPT NAME REPORT.
"""

from __future__ import annotations

import sys

sys.path[:] = [folder for folder in sys.path if folder]

import linecache
import os
import re
import traceback
from importlib import import_module
from types import ModuleType
from typing import Any

WANTED_BY_PANDAS = r"(?:Missing optional dependency '|`Import )(\w+)"


def missing_module(error: BaseException | None) -> str | None:
    """Returns the missing module behind an error. Libraries may wrap the error, as pandas does without openpyxl."""
    for _ in range(10):
        if isinstance(error, ModuleNotFoundError) and error.name:
            is_installable = "." not in error.name and error.name not in getattr(sys, "stdlib_module_names", ())
            return error.name if is_installable else None
        if isinstance(error, ImportError) and (named := re.search(WANTED_BY_PANDAS, str(error))):
            return named[1]
        # Any other error may have come after the script had dealt with the missing module.
        error = error and (error.__cause__ or (error.__context__ if isinstance(error, ImportError) else None))
    return None


def keep_shown_figures() -> None:
    """Makes showing a figure save it, since there is no display, unless the script has saved it itself."""
    pyplot, figure_class = import_module("matplotlib.pyplot"), import_module("matplotlib.figure").Figure
    plain_save = figure_class.savefig

    def save(figure: Any, *args: Any, **options: Any) -> None:
        figure.is_saved = True
        plain_save(figure, *args, **options)

    def show_one(figure: Any, *_args: Any, **_options: Any) -> None:
        if not getattr(figure, "is_saved", False):
            os.makedirs("outputs", exist_ok=True)
            names = (f"outputs/figure-{number}.png" for number in range(1, sys.maxsize))
            save(figure, next(name for name in names if not os.path.exists(name)))

    def show_all(*_args: Any, **_options: Any) -> None:
        for number in pyplot.get_fignums():
            show_one(pyplot.figure(number))
        pyplot.close("all")

    figure_class.savefig, figure_class.show = save, show_one
    pyplot.__dict__["show"] = show_all


def new_module(name: str, script: str) -> ModuleType:
    """Creates the script's module. The script sees a path in the workspace, while multiprocessing sees the real one."""
    module: ModuleType = type("Script", (ModuleType,), {"__file__": property(lambda _: script)})(name)
    folder, _, base = name.rpartition(".")
    place = os.path.abspath(os.path.join(folder, "script.py" if name == "__main__" else f"{base}.py"))
    module.__dict__.update(__file__=place, __package__=folder)
    return module


def enter_workspace(source: str) -> None:
    own = [os.getcwd(), *filter(os.path.isdir, [os.path.abspath("src")])]
    # The skills folder comes last, so that a skill cannot hide a library of the same name.
    sys.path[:] = [*own, *sys.path, os.path.abspath("skills")]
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
    module = sys.modules[name] = new_module(name, script)
    sys.argv[:] = ["script.py"]
    linecache.cache["<script>"] = (len(source), None, source.splitlines(True), "<script>")
    try:
        if ".show(" in source and ("pyplot" in source or "plt." in source):
            keep_shown_figures()
        exec(compile(source, "<script>", "exec", dont_inherit=True), module.__dict__)  # noqa: S102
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


# The script replaces this module in sys.modules, so this reference keeps it alive.
runner = sys.modules[__name__]
main()
