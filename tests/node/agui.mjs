// Holds one thread with the official AG-UI client. Each turn is a message, or a payload for the open interrupts.
import { HttpAgent } from "@ag-ui/client";

const [url, token, turns] = process.argv.slice(2);
const agent = new HttpAgent({ url, threadId: "thread-1", headers: { Authorization: `Bearer ${token}` } });
const seen = [];
for (const [index, turn] of JSON.parse(turns).entries()) {
  const events = [];
  const parameters = {};
  if (typeof turn === "string") agent.addMessage({ id: `user-${index}`, role: "user", content: turn });
  else parameters.resume = agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "resolved", payload: turn }));
  await agent.runAgent(parameters, { onEvent: ({ event }) => void events.push(event) });
  seen.push(events);
}
console.log(JSON.stringify({ turns: seen, messages: agent.messages }));
