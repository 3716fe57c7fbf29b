// What the pages of schedules and of triggers share. `kind` is "schedule" or "trigger".

import { at, get, may, post, send } from "./api.js";
import { ask } from "./dialog.js";
import { fill, h } from "./dom.js";
import { moment, sentence, shorten } from "./format.js";
import { link } from "./navigation.js";
import { badge, button, field, notice, page, select, statusBadge, table } from "./widgets.js";

export const input = (name, more) => h("input", { name, autocomplete: "off", ...more });
const pathOf = (kind, id) => at`/${`${kind}s`}/${id}`;

/** Asks for a new one, with these fields ahead of those that both kinds have. Gives what was made. */
export async function add(kind, fields, shape = (values) => values) {
  const agents = (await get("/agents")).items.map((agent) => agent.name);
  let made;
  await ask({
    title: `Add a ${kind}`,
    label: "Add",
    body: [
      fields,
      h(".pair", field("Agent", select(agents, "default", { name: "agent" })),
        field("Dollars for each run", input("cost", { type: "number", min: 0, step: "any", placeholder: "The agent's limit" }))),
      field("Send answers to", input("to", { placeholder: "Optional: CHANNEL:CHAT[:THREAD]" })),
    ],
    async act({ cost, ...values }) {
      const given = Object.fromEntries(Object.entries(values).filter(([, value]) => value));
      made = await post(`/${kind}s`, { ...shape(given), limits: cost ? { cost } : null });
    },
  });
  return made;
}

function outcome(firing) {
  if (!firing.run) return h("span", { title: firing.reason }, badge(sentence(firing.outcome), firing.outcome === "refused" ? "bad" : "warn"));
  return firing.status ? h("a", { href: link("runs", firing.run) }, statusBadge(firing.status)) : badge("Pruned");
}

function actions(kind, job, draw, removed = draw) {
  const verb = job.status === "paused" ? "resume" : "pause";
  const remove = () => ask({
    title: `Remove ${job.name}?`,
    body: h("p", "It starts no more runs. Those that it has started stay."),
    danger: true,
    act: () => send("DELETE", pathOf(kind, job.id)).then(removed),
  });
  return [
    job.status !== "finished" && button(sentence(verb), () => post(`${pathOf(kind, job.id)}/${verb}`).then(draw)),
    button("Remove", remove),
  ];
}

const state = (job) => badge(sentence(job.status), job.status === "active" ? "good" : "muted");

/** `columns` maps the kind's own headings to their cells. */
export function list(kind, jobs, columns, draw) {
  const owners = may("admin") ? { Owner: (job) => job.owner ?? h("span.muted", "The operator") } : {};
  const own = { ...columns, ...owners };
  return table(["Name", ...Object.keys(own), "State", "Last", ""], jobs.map((job) => [
    h("span", h("a", { href: link(`${kind}s`, job.id) }, job.name), h("br"), h("small.muted", shorten(job.prompt, 50))),
    ...Object.values(own).map((cell) => cell(job)),
    state(job),
    job.last ? outcome(job.last) : h("span.muted", "Never"),
    h(".actions", actions(kind, job, draw)),
  ]));
}

/** One of them, with its latest firings. */
export async function showOne(main, kind, id, columns) {
  const job = await get(pathOf(kind, id));
  const buttons = actions(kind, job, () => showOne(main, kind, id, columns), () => location.assign(`#/${kind}s`));
  const facts = { State: state, Agent: () => job.agent ?? "default", "Answers to": () => job.to ?? "The console", ...columns };
  const firings = job.firings.map((one) => [h("time", moment(one.time)), outcome(one), one.reason ?? h("code", one.id)]);
  fill(page(main, job.name, job.prompt, buttons),
    table(Object.keys(facts), [Object.values(facts).map((cell) => cell(job))]),
    firings.length ? table(["Time", "Outcome", "Reason or id"], firings) : notice("muted", "It has not fired yet."));
}
