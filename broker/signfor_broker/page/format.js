// Numbers, times and statuses as the page shows them.

import { h } from "./dom.js";

export const number = (count) => count.toLocaleString("en");
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sum = (counts) => counts.reduce((total, count) => total + count, 0);
export const peerName = (agent) => (agent.registered ? agent.name : agent.address);

/** Rounded down, so that 100% means all. */
export const percent = (share) => `${Math.floor(share * 1000 + 1e-9) / 10}%`;

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size) ?? [1, "s"];
  const amount = seconds / size;
  return `${amount < 10 ? Number(amount.toFixed(1)) : Math.round(amount)} ${unit}`;
}

export function ago(at) {
  const seconds = (Date.now() - Date.parse(at)) / 1000;
  return h("time", { datetime: at, title: moment(at) }, seconds < 1 ? "just now" : `${duration(Math.floor(seconds))} ago`);
}

export const moment = (at) => new Date(at).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

/** The broker's sentences mark commands with backticks. */
export const sentence = (text) => text.split("`").map((part, at) => (at % 2 ? h("code", part) : part));

export const badge = (tone, text) => h(`span.badge.${tone}`, text);

/** The words are the receipt's own; the page only picks a colour. */
export function status(receipt) {
  const text = receipt.transport_status === "accepted" ? receipt.delivery_status : receipt.transport_status;
  return badge(receipt.verified ? "good" : receipt.attention && !receipt.dismissed ? "warn" : "plain", text);
}

export const peerState = (state) => h(`span.state.${state}`, state);

/** As in a terminal: control codes become visible, and no override can make a line read as another. */
export const inert = (text) =>
  text
    .replaceAll("\r\n", "\n")
    .replace(/[\0-\x08\x0b-\x1f]/g, (code) => String.fromCharCode(0x2400 + code.charCodeAt(0)))
    .replace(/[\u202d\u202e]/g, (code) => `\\u${code.charCodeAt(0).toString(16)}`);

export const parties = (receipt) => [h("bdi", receipt.sender ?? "unidentified"), " → ", h("bdi", receipt.to)];

export const empty = (title, hint) => h("div.empty", h("strong", title), hint && h("p", sentence(hint)));

export const problem = (error) =>
  error && h("div.notice.bad", h("strong", error.fact), " ", sentence(`${error.consequence} ${error.action}`));
