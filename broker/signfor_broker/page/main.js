// What the operator has chosen to see, what the broker last said about it, and the loop that keeps it live.

import { Problem, call, enter, pause, thenAwaitChange } from "./api.js";
import { board } from "./board.js";
import { detail } from "./detail.js";
import { h, patch } from "./dom.js";
import { problem } from "./format.js";
import { triageAll, triageOne } from "./triage.js";

const PAGE = 50;
const PREVIEW = 3;
const REST = 1000;
const IDLE_REFRESH = 5000; // Agents come and go, and ages grow, without any event.
const LOOKS_LIKE_ID = /^[0-9a-f][0-9a-f-]{3,35}$/i;

const $ = (id) => document.getElementById(id);
let view = { tab: "audit", filter: {}, cursors: [], span: 86400, q: "", groupsShown: 10 };
let data = {};
let opened = null;
let trouble = null;

const act = {
  show(changes) {
    if (changes.tab && (changes.tab !== view.tab || changes.q)) data.list = null;
    view = { ...view, ...changes };
    render();
    return reporting(refresh);
  },
  filter: (filter) => act.show({ tab: "audit", filter, cursors: [] }),
  open(id, cursor) {
    opened = { id, cursor };
    render();
    if (!$("detail").open) $("detail").showModal();
    return refreshDetail();
  },
  close: () => $("detail").close(),
  triage: (action, message) => announcing(() => triageOne(action, message)),
  triageAll: (action, selection, group) => announcing(() => triageAll(action, selection, group, toast)),
};

function render() {
  patch($("problem"), problem(trouble));
  patch($("live"), h(`span.state.${trouble ? "gone" : "alive"}`, trouble ? "Offline" : "Live"));
  patch($("board"), board(view, data, act));
  $("board").classList.toggle("stale", Boolean(trouble));
  if (opened) patch($("detail"), detail(opened, act));
  document.title = data.audit?.total ? `(${data.audit.total}) signfor` : "signfor";
}

const LISTS = {
  async audit({ filter, cursors, groupsShown }) {
    const page = await call("audit", { ...filter, bodies: true, limit: PAGE, cursor: cursors.at(-1) });
    if (page.groups.length < 2) return page;
    // A page is the oldest of all, which may hold nothing of the group that matters most.
    const preview = async ({ peer, reason }) => {
      const held = page.items.filter((item) => item.to === peer && item.attention.reason === reason);
      if (!page.next_cursor || held.length >= PREVIEW) return held.slice(0, PREVIEW);
      return (await call("audit", { ...filter, peer, reason, aliases: false, bodies: true, limit: PREVIEW })).items;
    };
    return { ...page, items: (await Promise.all(page.groups.slice(0, groupsShown).map(preview))).flat() };
  },
  recent: ({ cursors }) => call("messages", { newest_first: true, bodies: true, limit: PAGE, cursor: cursors.at(-1) }),
  async search({ q, cursors }) {
    const byId = LOOKS_LIKE_ID.test(q) ? await call(`messages/${q}`).catch((error) => error) : null;
    if (byId?.message_id) return { items: [byId], total: 1, byId };
    const note = byId?.code === "ambiguous_id" && `${byId.fact} ${byId.action}`;
    try {
      return { ...(await call("search", { q, limit: PAGE, cursor: cursors.at(-1) })), note };
    } catch (error) {
      if (error.code !== "bad_request") throw error;
      return { items: [], total: 0, note: `${error.fact} ${error.action}` };
    }
  },
};

let [asked, shown] = [0, 0];

async function refresh() {
  const [turn, wanted] = [++asked, view];
  const [audit, peers, trends, list] = await Promise.all([
    call("audit", { limit: 1 }),
    call("peers"),
    call("trends", { span: wanted.span }),
    LISTS[wanted.tab](wanted),
    refreshDetail(),
  ]);
  // A slow answer must not replace a newer one, or land in another view.
  if (turn < shown || wanted !== view) return;
  [shown, data, trouble] = [turn, { audit, peers, trends, list }, null];
}

async function refreshDetail() {
  const wanted = opened;
  if (!wanted) return;
  const turn = (wanted.turn = (wanted.turn ?? 0) + 1);
  const answer = await Promise.all([
    call(`messages/${wanted.id}`),
    call("messages", { thread_id: wanted.id, bodies: true, limit: PAGE, cursor: wanted.cursor }),
  ]).then(([message, thread]) => ({ message, thread, error: null }), (error) => ({ error }));
  if (turn === wanted.turn) Object.assign(wanted, answer);
  render();
}

async function reporting(work) {
  try {
    await work();
  } catch (error) {
    if (!(error instanceof Problem)) throw error;
    trouble = error;
  }
  render();
}

let toastTimer;

function toast(text) {
  // Showing it anew lifts it above a dialog that opened since.
  const place = $("toast");
  patch(place, text);
  place.togglePopover(false);
  place.togglePopover(true);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => place.togglePopover(false), 8000);
}

async function announcing(work) {
  const result = await work().catch((error) => error.message);
  if (result) toast(result);
  await reporting(refresh);
}

async function stayLive() {
  while (trouble?.code !== "unauthorized") {
    const started = performance.now();
    let rest = REST;
    const update = async () => {
      await refresh();
      render();
      // On a loaded broker the page asks less often.
      if (!data.list?.unindexed) rest = Math.max(REST, 4 * (performance.now() - started));
    };
    await reporting(() => thenAwaitChange(update, data.list?.unindexed ? 0 : IDLE_REFRESH));
    await pause(Math.min(rest, 10 * REST));
    if (document.hidden) await Promise.race([pause(30 * REST), new Promise((back) => (document.onvisibilitychange = back))]);
  }
}

$("search").onsubmit = async (event) => {
  event.preventDefault();
  const q = event.target.elements.q.value.trim();
  await act.show({ q, tab: q ? "search" : "audit", cursors: [] });
  if (view.q === q && data.list?.byId) act.open(data.list.byId.message_id);
};
$("detail").onclose = () => {
  if (!$("detail").open) opened = null;
};
$("detail").onclick = (event) => {
  if (event.target === $("detail") && event.offsetX < 0) act.close();
};
document.onkeydown = (event) => {
  const typing = event.target.closest("input, select, dialog") || event.ctrlKey || event.metaKey || event.altKey;
  const step = { j: 1, k: -1 }[event.key];
  if (typing || !(step || event.key === "/")) return;
  event.preventDefault();
  const rows = [...document.querySelectorAll(".row")];
  (step ? rows[Math.max(rows.indexOf(document.activeElement) + step, 0)] : $("search").elements.q)?.focus();
};

await reporting(enter);
await stayLive();
