// What waits for this person.

import { get, me } from "./api.js";

export async function waiting() {
  const [asking, approvals, reviews] = await Promise.all([
    get("/runs", { status: "needs_input" }), get("/approvals"), get("/changesets"),
  ]);
  return {
    questions: asking.items.filter((run) => [me.name, null].includes(run.owner)),
    approvals: approvals.items.filter((approval) => approval.can_decide),
    reviews: reviews.items,
  };
}

export const size = (inbox) => Object.values(inbox).flat().length;
