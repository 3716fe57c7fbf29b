// The entries of a change set, each of which can be folded, and left out of the apply.

import { address, at, view } from "../api.js";
import { exact, fill, h } from "../dom.js";
import { count, number, sentence } from "../format.js";
import { icon } from "../icons.js";
import { badge, button } from "../widgets.js";
import { diff } from "./diff.js";
import { documentChanges } from "./document.js";

const AT_ONCE = 50;

export const tally = (added, removed) => h("span.tally", h("span.good", `+${number(added)}`), h("span.bad", `−${number(removed)}`));

function file(changes, entry, { layout, leftOut, choose }) {
  const { path, change } = entry;
  const fetchRows = async (path, start) => (await view(at`/changesets/${changes.id}/rows`, { hash: changes.hash, path, start })).rows;
  const body = h(".file-body", entry.fields
    ? documentChanges(entry, address(at`api/v1/changesets/${changes.id}/preview`, { path }))
    : diff(entry, layout, fetchRows));
  const fold = h("button.fold", {
    type: "button", "aria-expanded": "true", "aria-label": "Fold or unfold",
    onclick: () => (fold.ariaExpanded = String(!(body.hidden = !body.hidden))),
  }, icon("chevron"));
  const box = choose && h("label.include", h("input", {
    type: "checkbox", checked: !leftOut.has(path), "aria-label": `Include ${path}`, onchange: ({ target }) => choose(path, target.checked),
  }), h("span", "Include"));
  return h("section.file",
    h("header", fold, h("h4", entry.title && h("span", entry.title), h("code", exact(path))),
      change !== "modified" && badge(sentence(change), change === "added" ? "good" : "bad"),
      entry.hidden && badge("Hidden"), changes.conflicts.includes(path) && badge("Conflict", "bad"),
      h(".grow"), entry.fields ? h("small.muted", count(entry.fields.length, "field")) : tally(entry.added, entry.removed), box),
    body);
}

export function files(changes, options) {
  const list = h(".files"), foot = h(".earlier");
  function more() {
    const from = list.childElementCount;
    list.append(...changes.entries.slice(from, from + AT_ONCE).map((entry) => file(changes, entry, options)));
    const left = changes.entries.length - list.childElementCount;
    fill(foot, left > 0 && button(`Show more files (${number(left)} left)`, more));
  }
  more();
  return [list, foot];
}
