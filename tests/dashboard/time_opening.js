// Prints how long a new tab takes to show the end of a session. `benches/serving.py` runs this.
//
// usage: node time_opening.js SIGN_IN_LINK SESSION LAST_WORDS

import { launchBrowser } from "./rig.js";

const [link, session, lastWords] = process.argv.slice(2);
const browser = await launchBrowser();
const context = await browser.newContext();
const first = await context.newPage();
await first.goto(link);
await first.getByRole("heading", { name: "Inbox" }).waitFor();
await first.close();

const times = [];
while (times.length < 7) {
  const page = await context.newPage();
  await page.goto(new URL(`/#/sessions/${session}`, link).href, { waitUntil: "commit" });
  const shown = await page.waitForFunction((words) => document.querySelector(".transcript")?.textContent.includes(words) && performance.now(), lastWords);
  times.push(await shown.jsonValue());
  await page.close();
}
times.sort((one, other) => one - other);
console.log(`median ${times[3].toFixed(0)} ms, at most ${times[6].toFixed(0)} ms`);
await browser.close();
