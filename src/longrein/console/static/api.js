// Talking to the server, under whatever prefix it is mounted.

export const ROOT = new URL("..", import.meta.url);
export const me = { rights: [] };
export const may = (right) => me.rights.includes(right) || me.rights.includes("*");

export function address(path, query = {}) {
  const url = new URL(path, ROOT);
  for (const [name, value] of Object.entries(query)) if (value != null && value !== "") url.searchParams.set(name, value);
  return url;
}

/** A template tag that keeps each value within its own part of a path. */
export const at = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

async function request(method, url, body) {
  const headers = method === "GET" ? {} : { "Content-Type": "application/json", "X-CSRF-Token": me.csrf_token };
  const response = await fetch(url, { method, headers, body: body && JSON.stringify(body) }).catch(() => {
    throw Object.assign(new Error("The server cannot be reached. Try again in a moment."), { code: "offline" });
  });
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  if (response.status === 401) location.assign(address(`sign-in${location.hash}`));
  const message = answer?.detail ?? `The server answered ${response.status}. Try again in a moment.`;
  throw Object.assign(new Error(message), { code: answer?.code, status: response.status });
}

export const get = (path, query) => request("GET", address(`api/v1${path}`, query));
export const send = (method, path, body) => request(method, address(`api/v1${path}`), body);
export const post = (path, body) => send("POST", path, body);
/** From a route of the console's own. */
export const view = (path, query) => request("GET", address(`console${path}`, query));
