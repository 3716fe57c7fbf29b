// Making elements. A string always becomes text; `prose` alone takes HTML, and only the server's rendered Markdown.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `h("a.button", {href, onclick}, ...children)`. The attributes are optional, and empty children are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  element.append(...present(children));
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

const drawn = new WeakMap();

/** Draws again only if `facts` have changed, so that focus, selections and half-typed text stay. */
export function redraw(element, facts, draw) {
  const key = JSON.stringify(facts);
  if (drawn.get(element) === key) return;
  drawn.set(element, key);
  const focused = element.contains(document.activeElement) && document.activeElement.getAttribute("href");
  fill(element, draw());
  if (focused) [...element.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus();
}

export function prose(html) {
  const element = h(".prose");
  element.innerHTML = html;
  return element;
}

const UNSEEN = /([\0-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069\ufeff])/;

/** Text that a person must judge, with the characters that could hide or reorder it spelled out. */
export function exact(text) {
  const name = (sign) => (sign === "\r" ? "CR" : `U+${sign.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}`);
  return text.split(UNSEEN).map((part, at) => (at % 2 ? h("span.unseen", name(part)) : part));
}
