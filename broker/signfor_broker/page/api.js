// Calls to the broker. Paths are relative, so the page also works behind a proxy's prefix.

const ROOT = new URL("../../v1/", location.href);
const TIMEOUT = 30_000;
let token = sessionStorage.getItem(location.pathname);

/** The broker's own form of error: what happened, what follows and what to do. */
export class Problem extends Error {
  constructor({ code, fact, consequence, action }) {
    super(`${fact} ${consequence} ${action}`);
    Object.assign(this, { code, fact, consequence, action });
  }
}

const UNREACHABLE = {
  code: "no_broker",
  fact: "The broker does not answer.",
  consequence: "What you see may be out of date, and an action may not have been carried out.",
  action: "If it was stopped or restarted, run `signfor up` and `signfor ui`.",
};
const SHUT_OUT = {
  code: "unauthorized",
  fact: "This link has been used or has expired.",
  consequence: "Each link opens the page once, in one tab.",
  action: "Run `signfor ui` for a new one.",
};

async function request(url, body, signal = AbortSignal.timeout(TIMEOUT)) {
  const response = await fetch(url, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
    signal,
  }).catch(() => null);
  if (response?.ok) return response;
  if (response?.status === 401) throw new Problem(SHUT_OUT);
  throw new Problem((await response?.json().catch(() => null))?.error ?? UNREACHABLE);
}

/** GET, or POST if there is a body. Empty query values are left out. */
export async function call(path, query = {}, body = undefined) {
  const url = new URL(path, ROOT);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return (await request(url, body)).json().catch(() => Promise.reject(new Problem(UNREACHABLE)));
}

/** Trade the code in the link for this tab's token, and take it out of the address bar. */
export async function enter() {
  const code = location.hash.slice(1);
  history.replaceState(null, "", location.pathname);
  if (token) return;
  ({ token } = await (await request("enter", { code })).json());
  sessionStorage.setItem(location.pathname, token);
}

/**
 * Do `work`, then wait until a message has changed since it began, for `patience` ms at most.
 * The stream is dropped at its first event: following a busy rig's every event would only load the broker.
 */
export async function thenAwaitChange(work, patience) {
  const hangUp = new AbortController();
  try {
    const signal = AbortSignal.any([hangUp.signal, AbortSignal.timeout(TIMEOUT)]);
    const stream = (await request(new URL("events", ROOT), undefined, signal)).body;
    const reader = stream.pipeThrough(new TextDecoderStream()).getReader();
    const changed = (async () => {
      for (let chunk = ""; chunk !== undefined && !chunk.includes("data:"); ) chunk = (await reader.read()).value;
      hangUp.abort();
    })().catch(() => {});
    await work();
    await Promise.race([changed, pause(patience)]);
  } finally {
    hangUp.abort();
  }
}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
