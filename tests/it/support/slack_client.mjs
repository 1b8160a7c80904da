// A small bot on Slack's own client, which shows that the stand-in in slack.rs speaks as that client expects.
// It answers a message with a button, and a press with an edit and a file.

import { SocketModeClient } from "@slack/socket-mode";
import { WebClient } from "@slack/web-api";

const [slackApiUrl, token, appToken] = process.argv.slice(2);
const web = new WebClient(token, { slackApiUrl });
const socket = new SocketModeClient({ appToken, clientOptions: { slackApiUrl } });

socket.on("message", async ({ event, ack }) => {
  await ack();
  const history = await web.conversations.history({ channel: event.channel });
  const text = `${event.text} is message ${history.messages.length}`;
  const button = { type: "button", text: { type: "plain_text", text: "Yes" }, action_id: "yes", value: "chosen" };
  const blocks = [
    { type: "section", text: { type: "mrkdwn", text } },
    { type: "actions", elements: [button] },
  ];
  await web.chat.postMessage({ channel: event.channel, thread_ts: event.ts, text, blocks });
});

socket.on("interactive", async ({ body, ack }) => {
  await ack();
  const channel = body.channel.id;
  await web.chat.update({ channel, ts: body.container.message_ts, text: `It was ${body.actions[0].value}` });
  await web.files.uploadV2({ channel_id: channel, filename: "chart.txt", content: "1 2 3" });
});

const refusal = await new WebClient("xoxb-wrong", { slackApiUrl }).auth.test().catch((error) => error.data.error);
console.log(refusal, (await web.auth.test()).user);
await socket.start();
