// Runs at set times, and the follow-ups that agents have asked for.

import { get, may } from "../api.js";
import { fill, h } from "../dom.js";
import { moment } from "../format.js";
import { add, input, list, showOne } from "../jobs.js";
import { button, empty, field, page, select } from "../widgets.js";

const EXAMPLES = { cron: "0 9 * * MON-FRI", every: "1h30m", at: "" };
const COLUMNS = {
  When: (job) => (job.at ? "Once" : job.when),
  Next: (job) => job.next && h("time", moment(job.next)),
};

function fields() {
  const when = input("when", { required: true, placeholder: EXAMPLES.cron });
  const choose = ({ target }) => Object.assign(when, { value: "", placeholder: EXAMPLES[target.value], type: target.value === "at" ? "datetime-local" : "text" });
  return [
    field("Task", h("textarea", { name: "prompt", rows: 3, required: true })),
    h(".pair", field("Repeats", select([["cron", "By a cron expression"], ["every", "At an interval"], ["at", "Never"]], "cron", { name: "how", onchange: choose })),
      field("When", when)),
    h(".pair", field("Name", input("name", { maxlength: 80, placeholder: "Optional" })),
      field("Time zone", input("timezone", { value: Intl.DateTimeFormat().resolvedOptions().timeZone, required: true }))),
    h(".pair", field("If the server was down", select([["once", "Run once, late"], ["skip", "Skip it"]], "once", { name: "missed" })),
      field("If the last run is unfinished", select([["skip", "Skip it"], ["allow", "Run anyway"]], "skip", { name: "overlap" }))),
  ];
}

export async function show(main, { id }) {
  if (id) return showOne(main, "schedule", id, COLUMNS);
  const another = () => add("schedule", fields(), ({ how, when, ...rest }) => ({ ...rest, [how]: when })).then(draw);
  const content = page(main, "Schedules", "Each firing starts one run, with its owner's rights and money.",
    may("schedule") && button("Add a schedule", another, { kind: "primary", symbol: "plus" }));

  async function draw() {
    const { items } = await get("/schedules");
    fill(content, items.length ? list("schedule", items, COLUMNS, draw)
      : h(".card", empty("clock", "There are no schedules", "Add one to have an agent work at set times.")));
  }
  await draw();
}
