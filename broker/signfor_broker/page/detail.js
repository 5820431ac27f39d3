// One message: its statuses, what to do, its text, the timeline of its evidence and its thread.

import { h } from "./dom.js";
import { ago, badge, duration, empty, inert, moment, number, parties, problem, sentence, status } from "./format.js";

const TAKEN = ["consumed", "replied", "completed"];

export function detail({ message, thread, error }, act) {
  const close = h("button", { onclick: act.close, autofocus: true }, "Close");
  if (!message) return [h("header", h("h2", "Message"), close), error ? problem(error) : empty("Loading…")];
  const { attention } = message;
  return [
    h("header", h("h2", parties(message)), close),
    problem(error),
    h("p.facts", h("code", message.message_id), h("span", message.route), ago(message.created_at)),
    h(
      "dl.statuses",
      field("Verified", badge(message.verified ? "good" : "plain", message.verified ? "yes" : "no")),
      field("Transport", message.transport_status + (message.waiting_for ? ` (${message.waiting_for})` : "")),
      field("Delivery", message.delivery_status),
      field("Effect", message.effect_status),
    ),
    attention &&
      h(
        `div.notice${message.dismissed ? "" : ".warn"}`,
        { "data-key": "attention" },
        h("strong", `${attention.reason} (${attention.layer})${message.dismissed ? ", dismissed" : ""}`),
        h("p", sentence(attention.next_action)),
        attention.advice?.map((rule) => h("p", `Rule ${rule.rule}, by ${rule.author}, approved by ${rule.approver}: ${rule.do}`)),
      ),
    h("div.actions", { "data-key": "actions" }, actions(message, act)),
    h("section", { "aria-label": "Body" }, h("h3", "Body"), body(message)),
    h("section", { "aria-label": "Timeline" }, h("h3", "Timeline"), timeline(message)),
    thread?.total > 1 && h("section", { "aria-label": "Thread" }, h("h3", "Thread"), conversation(thread, message, act)),
  ];
}

const field = (name, value) => h("div", h("dt", name), h("dd", value));

/** Only the actions that can apply. The broker still has the last word. */
function actions(message, act) {
  const handedOver = ["accepted", "unconfirmed"].includes(message.transport_status);
  const unfinished = !TAKEN.includes(message.effect_status);
  const looking = message.windows.at(-1)?.outcome === null;
  const retractable = ["mailbox", "link"].includes(message.route) || message.delivery_status === "verified_queued";
  const button = (selector, action, text) =>
    h(selector, { "data-key": action, onclick: () => act.triage(action, message) }, text);
  return [
    handedOver && unfinished && button("button.primary", "verify", looking ? "Verifying…" : "Verify"),
    message.attention?.reason === "loop_brake" && button("button.primary", "release", "Release"),
    message.attention && !message.dismissed && button("button", "dismiss", "Dismiss"),
    (message.transport_status === "pending" || (handedOver && unfinished && retractable)) && button("button", "cancel", "Cancel"),
    !message.redacted && button("button", "resend", "Resend"),
  ];
}

function body(message) {
  if (message.redacted) return h("p.facts", "The body was erased.");
  const parts = Object.entries({ ...message.delegation, ...message.report });
  return [
    h("pre", { tabindex: 0 }, inert(message.body)),
    parts.length > 0 && h("dl.parts", parts.map(([name, text]) => field(name.replace("_", " "), inert(text)))),
  ];
}

function timeline({ evidence, windows, created_at }) {
  const opened = windows.map((window) => ({
    at: window.opened_at,
    source: "window",
    observed: `A window opened (${window.outcome ?? "still open"}).`,
    checked: `until ${moment(window.deadline)}`,
  }));
  const entries = [...evidence, ...opened].sort((a, b) => Date.parse(a.at) - Date.parse(b.at));
  const since = (at) => `+${duration(Math.max(Date.parse(at) - Date.parse(created_at), 0) / 1000)}`;
  return h(
    "ol.timeline",
    entries.map((entry) =>
      h(
        "li",
        h("time", { datetime: entry.at, title: moment(entry.at) }, since(entry.at)),
        h(
          "div",
          h("p", inert(entry.observed)),
          h("p.facts", h("span", entry.source), h("span", `checked: ${entry.checked}`), entry.locator && h("code", entry.locator)),
        ),
      ),
    ),
  );
}

function conversation(thread, current, act) {
  const turn = (message) =>
    h(
      "li",
      { "data-key": message.message_id, "aria-current": String(message.message_id === current.message_id) },
      h(
        "p.facts",
        h("button.link", { onclick: () => act.open(message.message_id) }, parties(message)),
        ago(message.created_at),
        status(message),
      ),
      body(message),
    );
  return [
    h("ol.thread", thread.items.map(turn)),
    thread.next_cursor &&
      h(
        "div.pager",
        `${thread.items.length} of ${number(thread.total)}`,
        h("button", { onclick: () => act.open(current.message_id, thread.next_cursor) }, "Later messages"),
      ),
  ];
}
