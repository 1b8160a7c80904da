"""Runs pieces of code, called cells, one after another in one namespace, as a notebook's kernel does.

Standard input is a socket to hakase. Each request is a line of JSON that names the file with a cell's code, and each
answer is such a line too. The one argument is the name of the code's module.
Whatever a cell prints goes to standard error.
"""

from __future__ import annotations

import sys

# A file in the workspace must not hide a module that the kernel itself imports.
sys.path[:] = [folder for folder in sys.path if folder]

import ast
import base64
import builtins
import csv
import io
import json
import linecache
import os
import re
import signal
import traceback
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module, invalidate_caches
from inspect import CO_COROUTINE
from types import ModuleType
from typing import Any

WANTED_BY_PANDAS = r"(?:Missing optional dependency '|`Import )(\w+)"
MAY_PLOT = r"\bmatplotlib\b|\bseaborn\b|\bplt\.|\.(?:plot|hist|boxplot)\b"
MAY_WRITE_WORKBOOK = r"openpyxl|xlsxwriter|to_excel|ExcelWriter"
# This matches the functions that reach outside a spreadsheet, and the form in which it starts a program.
ACTIVE_FORMULA = re.compile(r"(?:HYPERLINK|WEBSERVICE|IMPORT[A-Z]+|IMAGE|DDE[A-Z]*)\s*\(|[A-Z]\s*\|\s*'", re.IGNORECASE)
MAX_FIGURES = 4
MAX_NAMES = 200
# The longer side of a figure as a model sees it, in pixels.
FIGURE_PIXELS = 1000


def missing_module(error: BaseException | None) -> str | None:
    """Returns the missing module behind an error. Libraries may wrap the error, as pandas does without openpyxl."""
    for _ in range(10):
        if isinstance(error, ModuleNotFoundError) and error.name:
            is_installable = "." not in error.name and error.name not in getattr(sys, "stdlib_module_names", ())
            return error.name if is_installable else None
        if isinstance(error, ImportError) and (named := re.search(WANTED_BY_PANDAS, str(error))):
            return named[1]
        # Any other error may have come after the code had dealt with the missing module.
        error = error and (error.__cause__ or (error.__context__ if isinstance(error, ImportError) else None))
    return None


class Figures:
    """Collects the pictures that a cell makes, so that the model can see them."""

    def __init__(self) -> None:
        # Each picture is kept as PNG data, under the object that it shows and its name.
        self.pictures: dict[tuple[int, str], tuple[Any, bytes]] = {}
        self.plain_save: Any = None

    def watch_matplotlib(self) -> None:
        """Makes saving a figure collect it. Showing one saves it, since there is no display."""
        if self.plain_save:
            return
        pyplot, figure_class = import_module("matplotlib.pyplot"), import_module("matplotlib.figure").Figure
        self.plain_save = figure_class.savefig

        def save(figure: Any, fname: Any, *args: Any, **options: Any) -> None:
            if not (figure.get_axes() or figure.texts or figure.images or figure.artists):
                print("[That figure is empty. Figures are closed after each call: draw and save in one.]")
            self.plain_save(figure, fname, *args, **options)
            figure.is_saved = True
            self.add_figure(figure, str(fname) if isinstance(fname, (str, os.PathLike)) else "a figure")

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

    def has(self, value: Any) -> bool:
        return any(shown is value for shown, _ in self.pictures.values())

    def add_figure(self, figure: Any, name: str) -> None:
        if (id(figure), name) in self.pictures or len(self.pictures) < MAX_FIGURES:
            with suppress(Exception):
                data, save = io.BytesIO(), self.plain_save or type(figure).savefig
                save(figure, data, format="png", dpi=FIGURE_PIXELS / max(figure.get_size_inches()), bbox_inches="tight")
                # A figure is often saved in several formats.
                if (figure, data.getvalue()) not in self.pictures.values():
                    self.pictures[id(figure), name] = (figure, data.getvalue())

    def display(self, *values: Any, **_options: Any) -> None:
        """Shows values as a notebook does: a figure or an image as a picture, and anything else as text."""
        for value in values:
            print(repr(value))
            if hasattr(type(value), "savefig") and hasattr(value, "get_size_inches"):
                if not self.has(value):
                    self.add_figure(value, "a figure")
            elif hasattr(type(value), "_repr_png_") and len(self.pictures) < MAX_FIGURES:
                data = value._repr_png_()
                if isinstance(data, bytes):
                    self.pictures[id(value), "an image"] = (value, data)

    def take(self) -> list[dict[str, str]]:
        """Returns the cell's pictures, and closes its figures so that the next cell does not draw over them."""
        with suppress(Exception):
            if pyplot := sys.modules.get("matplotlib.pyplot"):
                for figure in map(pyplot.figure, pyplot.get_fignums()):
                    if figure.get_axes() and not self.has(figure):
                        self.add_figure(figure, "an unsaved figure")
                pyplot.close("all")
        pictures, self.pictures = self.pictures.items(), {}
        return [{"name": name, "png": base64.b64encode(data).decode()} for (_, name), (_, data) in pictures]


class Spreadsheets:
    """Keeps data from becoming formulas. The libraries take any text that begins with "=" for one, even a web page's."""

    def __init__(self, workspace: str) -> None:
        self.workspace = workspace
        # The source of every cell, and of the workspace's modules that have written a spreadsheet, in capitals.
        self.code = ""
        self.read_files: set[str] = set()
        # How each formula in that source begins, such as "=SUM(A".
        self.openings: tuple[str, ...] = ()
        self.changed_cells = 0
        self.watched: set[str] = set()
        self.watch_csv()

    def add_code(self, source: str) -> None:
        self.code += source.upper()
        self.openings += tuple(re.findall(r"""["'](=[^"'{%\\\n]*)""", source))
        # Code that opens a workbook may copy its formulas.
        if "load_workbook" in source:
            self.openings += ("=",)
        if re.search(MAY_WRITE_WORKBOOK, source):
            for watch in (self.watch_openpyxl, self.watch_xlsxwriter):
                with suppress(ImportError, AttributeError):
                    if watch.__name__ not in self.watched:
                        watch()
                        self.watched.add(watch.__name__)

    def add_calling_modules(self) -> None:
        for frame, _ in traceback.walk_stack(sys._getframe()):
            path = frame.f_code.co_filename
            if path not in self.read_files and is_in_project(path, self.workspace):
                self.read_files.add(path)
                self.add_code("".join(linecache.getlines(path)))

    def would_act(self, text: str) -> bool:
        """Returns whether a formula reaches outside the sheet, by a means that the code does not spell out."""
        means = ACTIVE_FORMULA.findall(text)
        if means:
            self.add_calling_modules()
        return any(found.upper() not in self.code for found in means)

    def is_data(self, formula: str) -> bool:
        self.add_calling_modules()
        is_data = self.would_act(formula) or not formula.startswith(self.openings)
        self.changed_cells += is_data
        return is_data

    def watch_openpyxl(self) -> None:
        cell_class = import_module("openpyxl.cell.cell").Cell
        plain_bind = cell_class._bind_value

        def bind(cell: Any, value: Any) -> None:
            plain_bind(cell, value)
            if cell.data_type == "f" and isinstance(value, str) and self.is_data(value):
                cell.data_type = "s"

        cell_class._bind_value = bind

    def watch_xlsxwriter(self) -> None:
        sheet_class = import_module("xlsxwriter.worksheet").Worksheet
        plain_write = sheet_class._write_token_as_string

        def write(sheet: Any, text: str, row: int, column: int, *args: Any) -> Any:
            if text.startswith(("=", "{=")) and self.is_data(text.removeprefix("{")):
                return sheet._write_string(row, column, *args[:2])
            return plain_write(sheet, text, row, column, *args)

        sheet_class._write_token_as_string = write

    def watch_csv(self) -> None:
        """A CSV file has no types, so text is marked by an apostrophe. That changes it, so only what would act gets one."""
        plain_writer = csv.writer

        def as_text(value: Any) -> Any:
            if isinstance(value, str) and value.startswith(("=", "+", "-", "@")) and self.would_act(value):
                self.changed_cells += 1
                return "'" + value
            return value

        class Writer:
            def __init__(self, *args: Any, **options: Any) -> None:
                self.plain = plain_writer(*args, **options)
                self.dialect = self.plain.dialect

            def writerow(self, row: Iterable[Any]) -> Any:
                return self.plain.writerow(map(as_text, row))

            def writerows(self, rows: Iterable[Iterable[Any]]) -> None:
                self.plain.writerows(map(as_text, row) for row in rows)

        csv.__dict__["writer"] = Writer

    def report(self) -> None:
        if self.changed_cells:
            cells = "1 cell" if self.changed_cells == 1 else f"{self.changed_cells} cells"
            print(f"[Data that looked like a formula was written as text, in {cells}.]", file=sys.stderr)
        self.changed_cells = 0


def is_in_project(path: str, workspace: str) -> bool:
    return path.startswith(workspace + os.sep) and "-packages" not in path


class Kernel:
    def __init__(self, name: str) -> None:
        self.workspace = os.getcwd()
        self.script = ""
        self.cell_count = 0
        self.is_running_code = False
        self.figures = Figures()
        self.spreadsheets = Spreadsheets(self.workspace)
        self.event_loop: Any = None
        # The modification time of each module from the workspace, as it was when a cell imported it.
        self.own_modules: dict[str, tuple[str, int]] = {}
        # The code sees a path in the workspace as its file, while multiprocessing sees the real one.
        module_class = type("Script", (ModuleType,), {"__file__": property(lambda _: self.script)})
        self.module: ModuleType = module_class(name)
        folder, _, base = name.rpartition(".")
        place = os.path.join(self.workspace, folder, "script.py" if name == "__main__" else f"{base}.py")
        self.module.__dict__.update(__file__=place, __package__=folder)
        sys.modules[name] = self.module
        builtins.__dict__["display"] = self.figures.display

    def interrupt(self, *_: Any) -> None:
        if self.is_running_code:
            raise KeyboardInterrupt

    def run(self, script: str) -> dict[str, Any]:
        """Runs one cell, and returns the answer for hakase."""
        self.script = script
        with open(script, encoding="utf-8") as file:
            source = file.read()
        self.cell_count += 1
        self.prepare(source)
        before = {name: id(value) for name, value in self.module.__dict__.items()}
        answer: dict[str, Any] = {"exit_code": 0}
        try:
            try:
                self.is_running_code = True
                self.execute(source)
            finally:
                self.is_running_code = False
        except SystemExit as ending:
            answer["exit_code"] = self.exit_code(ending)
        except BaseException as error:  # noqa: BLE001
            frames = error.__traceback__
            while frames and frames.tb_frame.f_globals is globals():
                frames = frames.tb_next
            traceback.print_exception(type(error), error, frames)
            answer.update(exit_code=1, missing_module=missing_module(error))
            if isinstance(error, NameError) and (named := re.search(r"name '(\w+)'", str(error))):
                answer["unknown_name"] = named[1]
        self.spreadsheets.report()
        variables = list(self.module.__dict__.items())
        names = [str(name) for name, value in variables if before.get(name) != id(value) and str(name)[:2] != "__"]
        # A script's files are flushed when it exits, which a kernel does not.
        for value in [sys.stdout, sys.stderr, *(value for _, value in variables if issubclass(type(value), io.IOBase))]:
            with suppress(Exception):
                value.flush()
        self.note_own_modules()
        return {**answer, "names": names[:MAX_NAMES], "figures": self.figures.take(), "path": list(map(str, sys.path))}

    def prepare(self, source: str) -> None:
        signal.signal(signal.SIGINT, self.interrupt)
        # The skills folder comes last, so that a skill cannot hide a library of the same name.
        own = [self.workspace, *filter(os.path.isdir, [os.path.join(self.workspace, "src")])]
        if added := [folder for folder in own if folder not in sys.path]:
            sys.path[:0] = added
            os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*added, os.environ.get("PYTHONPATH")]))
        if "outputs/" in source:
            with suppress(OSError):
                os.mkdir(os.path.join(self.workspace, "outputs"))
        invalidate_caches()
        # One module may hold names from another, so a change to any of them has them all imported afresh.
        if any(modified(path) != time for path, time in self.own_modules.values()):
            for name in self.own_modules:
                sys.modules.pop(name, None)
            self.own_modules.clear()

    def note_own_modules(self) -> None:
        for name, module in list(sys.modules.items()):
            path = module.__dict__.get("__file__") if type(module) is ModuleType else None
            is_own = isinstance(path, str) and is_in_project(path, self.workspace)
            if is_own and name not in self.own_modules:
                self.own_modules[name] = (str(path), modified(str(path)))

    def execute(self, source: str) -> None:
        name = f"<cell {self.cell_count}>"
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        tree = ast.parse(re.sub(r"(?m)^%matplotlib\b.*", "", source), name)
        self.spreadsheets.add_code(source)
        if re.search(MAY_PLOT, source):
            with suppress(ImportError):
                self.figures.watch_matplotlib()
        is_shown = tree.body and isinstance(tree.body[-1], ast.Expr) and not source.rstrip().endswith(";")
        last = tree.body.pop() if is_shown else None
        self.evaluate(tree, name, "exec")
        if isinstance(last, ast.Expr):
            value = self.evaluate(ast.Expression(last.value), name, "eval")
            if value is not None:
                self.figures.display(value)

    def evaluate(self, tree: ast.Module | ast.Expression, name: str, mode: str) -> Any:
        code = compile(tree, name, mode, flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        value = eval(code, self.module.__dict__)
        if not code.co_flags & CO_COROUTINE:
            return value
        self.event_loop = self.event_loop or import_module("asyncio").new_event_loop()
        return self.event_loop.run_until_complete(value)

    def exit_code(self, ending: SystemExit) -> int:
        code = ending.code
        if self.module.__name__ != "__main__":
            code = "Importing it ends the program. Put that under if __name__ == '__main__'."
        if code is None or isinstance(code, int):
            return (code or 0) % 256
        print(code, file=sys.stderr)
        return 1


def modified(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0


def main() -> None:
    kernel, own_pid = Kernel(sys.argv[1]), os.getpid()
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(0), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # Python's own exit() closes standard input first, which later cells may still want.
    builtins.__dict__.update(exit=sys.exit, quit=sys.exit)
    sys.argv[:] = ["script.py"]
    sys.path.append(os.path.abspath("skills"))
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    os.environ["VIRTUAL_ENV"] = sys.prefix
    for request in requests:
        answer = kernel.run(json.loads(request))
        # A process that the code has forked must not go on as a second kernel.
        if os.getpid() != own_pid:
            os._exit(answer["exit_code"])
        answers.write(json.dumps(answer).encode() + b"\n")
        answers.flush()


# The code's module replaces this one in sys.modules, so this reference keeps it alive.
runner = sys.modules[__name__]
main()
