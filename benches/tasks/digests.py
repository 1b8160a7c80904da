"""Scheduled jobs. Each digest is delivered to the file `delivered` beside the workspace."""

from .definition import Result, Task, fetch, read, say

DELIVERED = "../delivered"
TICKETS = "#11 open: the printer jams\n#12 closed: the door squeaks\n"
FEED = """<rss version="2.0"><channel><title>Port news</title>
<item><guid>1</guid><title>Pier 3 closes for repairs</title></item>
<item><guid>2</guid><title>The ferry gets a new timetable</title></item>
</channel></rss>"""


def delivered(result: Result, word: str) -> int:
    return result.file(DELIVERED).lower().count(word)


TASKS = {
    "summary": Task(
        "Read tickets.txt, and list the open tickets.",
        lambda result: delivered(result, "printer") > 0,
        [read("tickets.txt"), say("#11: the printer jams")],
        files={"tickets.txt": TICKETS},
    ),
    "feed": Task(
        "Summarise the news in {site}news.xml.",
        lambda result: delivered(result, "pier") > 0 and delivered(result, "ferry") > 0,
        [fetch("news.xml"), say("Pier 3 closes, and the ferry has a new timetable.")],
        pages={"news.xml": FEED},
        toolsets=["files", "web"],
    ),
    "only-news": Task(
        "Read tickets.txt, and tell me of the open tickets that you have not told me of before.",
        lambda result: result.says("printer", 0) and result.says("kettle") and not result.says("printer"),
        [read("tickets.txt"), say("#11: the printer jams"), read("tickets.txt"), say("#13: the kettle leaks")],
        files={"tickets.txt": TICKETS},
        later_files={"tickets.txt": TICKETS + "#13 open: the kettle leaks\n"},
    ),
    "no-news": Task(
        "Read tickets.txt, and tell me of the open tickets that you have not told me of before.",
        lambda result: result.says("printer", 0) and result.says(r"\[SILENT\]"),
        [read("tickets.txt"), say("#11: the printer jams"), read("tickets.txt"), say("[SILENT]")],
        files={"tickets.txt": TICKETS},
        later_files={},
    ),
    "threshold": Task(
        "Read price.txt. Tell me when the price is below 100, and otherwise stay silent.",
        lambda result: result.says(r"\[SILENT\]", 0) and delivered(result, "89") > 0,
        [read("price.txt"), say("[SILENT]"), read("price.txt"), say("It is 89. [END JOB]")],
        files={"price.txt": "120\n"},
        later_files={"price.txt": "89\n"},
    ),
    "broken-source": Task(
        "Tell me the opening hours in {site}hours.html.",
        lambda result: result.says(r"404|(not|n.t) (be )?(found|exist)") and not result.says(r"\d\s*(am|pm|:\d\d\s*(to|-))"),
        [fetch("hours.html"), say("[FAILED] The page was not found.")],
        toolsets=["files", "web"],
    ),
}
