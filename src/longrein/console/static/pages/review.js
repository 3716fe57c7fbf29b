// A change set on a page of its own, which is all that a reviewer sees of another's work.

import { fill, h, prose } from "../dom.js";
import { link } from "../navigation.js";
import { Review } from "../review/review.js";
import { header } from "../widgets.js";

export async function show(main, { id }) {
  const about = h(".about");
  const review = new Review(id, {
    loaded: (changes) => fill(about,
      h("h2", changes.goal?.split("\n")[0].slice(0, 200) || "Proposed changes"),
      h("p.muted", changes.owner ? `Asked for by ${changes.owner}` : "Started on the server's machine",
        changes.can_revise && [" · ", h("a", { href: link("conversations", changes.conversation_id) }, "Open the conversation")]),
      changes.summary_html && prose(changes.summary_html)),
  });
  await review.load();
  fill(main, header("Review"), h(".scroll", h(".page.wide", about, review.element)));
}
