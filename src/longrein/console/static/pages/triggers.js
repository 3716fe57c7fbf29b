// Runs that webhooks and scripts start.

import { address, at, get, may, post } from "../api.js";
import { ask } from "../dialog.js";
import { fill, h } from "../dom.js";
import { add, input, list, showOne } from "../jobs.js";
import { button, empty, field, page, toast } from "../widgets.js";

const copyable = (value) => h("input.token", { value, readonly: true, onfocus: ({ target }) => target.select() });
const webhook = (job) => address(`.${job.webhook}`).href;

const fire = (job) => ask({
  title: `Fire ${job.name}`,
  body: field("Payload", h("textarea", { name: "payload", rows: 5 })),
  label: "Queue it",
  act: (values) => post(at`/triggers/${job.id}/fire`, values).then(() => toast("The delivery is queued.")),
});

export async function show(main, { id }) {
  const columns = { Queued: (job) => job.queued };
  if (id) {
    const again = () => show(main, { id });
    const more = { Webhook: (job) => h("code", webhook(job)), "": (job) => button("Fire", () => fire(job).then(again)) };
    return showOne(main, "trigger", id, { ...columns, ...more });
  }
  const content = page(main, "Triggers", "Each delivery, from a signed webhook or a script, starts one run.",
    may("schedule") && button("Add a trigger", another, { kind: "primary", symbol: "plus" }));

  async function another() {
    const made = await add("trigger", [
      field("Name", input("name", { required: true, maxlength: 80 })),
      field("Task", h("textarea", { name: "prompt", rows: 3 }), "What to do with each payload."),
    ]);
    if (!made) return;
    const secret = field("Secret", copyable(made.secret), "Copy it now: it cannot be shown again. The sender signs each body with it.");
    await ask({ title: `The webhook of ${made.name}`, body: [field("Address", copyable(webhook(made))), secret], label: "Done" });
    await draw();
  }

  async function draw() {
    const { items } = await get("/triggers");
    fill(content, items.length ? list("trigger", items, columns, draw)
      : h(".card", empty("bolt", "There are no triggers", "Add one to have another system start runs.")));
  }
  await draw();
}
