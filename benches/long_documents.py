"""Times the reading of a long PDF and a long sheet, and measures the memory of hakase and its parser together."""

import os
import random
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

from rig import fresh, peak_mib
from scripted import Json, Request, calls

PAGES = 500
ROWS = 500_000
OFFICE = "http://schemas.openxmlformats.org"
MAIN = f'xmlns="{OFFICE}/spreadsheetml/2006/main"'


def write_pdf(path: Path) -> None:
    """Each page has 45 lines of 12 words."""
    rng = random.Random(1)
    words = ["".join(rng.choices("abcdefghiklmnoprstuw", k=rng.randint(3, 9))) for _ in range(5_000)]
    kids = " ".join(f"{4 + 2 * page} 0 R" for page in range(PAGES))
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Kids[{kids}]/Count {PAGES}/MediaBox[0 0 612 792]/Resources<</Font<</F 3 0 R>>>>>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    for _ in range(PAGES):
        lines = "".join(f"({' '.join(rng.choices(words, k=12))})'" for _ in range(45))
        stream = f"BT /F 10 Tf 15 TL 50 750 Td {lines} ET"
        objects.append(f"<</Type/Page/Parent 2 0 R/Contents {len(objects) + 2} 0 R>>")
        objects.append(f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream")
    text, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(text):010d} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    path.write_text(f"{text}{table}trailer\n<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{len(text)}\n%%EOF\n")


def write_sheet(path: Path) -> None:
    """Each row has a text of its own, a date and six numbers."""

    def relation(kind: str, target: str) -> str:
        link = f'Id="r1" Type="{OFFICE}/officeDocument/2006/relationships/{kind}" Target="{target}"'
        return f'<Relationships xmlns="{OFFICE}/package/2006/relationships"><Relationship {link}/></Relationships>'

    def row(number: int) -> str:
        cells = f'<c r="A{number}" t="s"><v>{number - 1}</v></c><c r="B{number}" s="1"><v>{45000 + number % 999}</v></c>'
        numbers = "".join(f'<c r="{column}{number}"><v>{number / 8}</v></c>' for column in "CDEFGH")
        return f'<row r="{number}">{cells}{numbers}</row>'

    sheet = f'<sheet name="Orders" sheetId="1" r:id="r1" xmlns:r="{OFFICE}/officeDocument/2006/relationships"/>'
    texts = "".join(f"<si><t>Order number {number}</t></si>" for number in range(ROWS))
    rows = "".join(map(row, range(1, ROWS + 1)))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("_rels/.rels", relation("officeDocument", "xl/workbook.xml"))
        file.writestr("xl/_rels/workbook.xml.rels", relation("worksheet", "worksheets/sheet1.xml"))
        file.writestr("xl/workbook.xml", f"<workbook {MAIN}><sheets>{sheet}</sheets></workbook>")
        styles = '<cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs>'
        file.writestr("xl/styles.xml", f"<styleSheet {MAIN}>{styles}</styleSheet>")
        file.writestr("xl/sharedStrings.xml", f"<sst {MAIN}>{texts}</sst>")
        file.writestr("xl/worksheets/sheet1.xml", f"<worksheet {MAIN}><sheetData>{rows}</sheetData></worksheet>")


def children(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for listing in lists for child in listing.read_text().split()]


def on_document(binary: Path, name: str, far_part: Json, expected: str) -> None:
    with fresh(binary) as rig:
        (write_pdf if name.endswith(".pdf") else write_sheet)(rig.work / name)
        arrivals: list[float] = []

        def script(request: Request) -> Iterator[Json]:
            arrivals.append(request.arrived)
            parts: list[Json] = [{"path": name}, {"path": name, **far_part}]
            yield calls(("read_file", parts[len(arrivals) - 1])) if len(arrivals) < 3 else {"content": "done"}

        rig.script = script
        process = rig.start("run", "go")
        peaks: dict[int, float] = {}
        while process.poll() is None:
            try:
                peaks.update({pid: peak_mib(pid) for pid in [process.pid, *children(process.pid)]})
            except (OSError, IndexError):
                pass  # A process has just ended.
            time.sleep(0.01)
        if expected not in rig.last.messages[-1]["content"]:
            raise RuntimeError(f"{name} was not read: {rig.last.messages[-1]['content'][:300]}")
        print(
            f"{name}, {os.path.getsize(rig.work / name) / 2**20:.1f} MiB: first read {arrivals[1] - arrivals[0]:.1f} s, "
            f"a later part {(arrivals[2] - arrivals[1]) * 1000:.0f} ms, peak memory {sum(peaks.values()):.0f} MiB"
        )


def measure(binary: Path) -> None:
    on_document(binary, "long.pdf", {"page": PAGES}, f"[page {PAGES}]")
    on_document(binary, "long.xlsx", {"offset": ROWS - 10}, f"Order number {ROWS - 1}")
