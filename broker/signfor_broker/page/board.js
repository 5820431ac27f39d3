// The main view: the headline, the charts, the lists of messages and the peers.

import { backlogChart, proofChart, rateChart } from "./charts.js";
import { h } from "./dom.js";
import { ago, badge, empty, inert, number, parties, peerName, peerState, plural, sentence, status } from "./format.js";

const SPANS = [[3600, "1 hour"], [86400, "24 hours"], [7 * 86400, "7 days"], [30 * 86400, "30 days"]];
const AGES = [[600, "Older than 10 min"], [3600, "Older than 1 hour"], [86400, "Older than 1 day"]];

export function board(view, data, act) {
  if (!data.audit) return [];
  return [
    h("div.headline", headline(data), choices("Period of the charts", SPANS, view.span, (span) => act.show({ span }))),
    data.trends &&
      h(
        "div.charts",
        { "data-key": "charts" },
        backlogChart(data.trends.backlog, act.filter),
        rateChart(data.trends),
        proofChart(data.trends),
      ),
    h("div.columns", { "data-key": "columns" }, messages(view, data, act), peers(data, act)),
  ];
}

function headline({ audit, peers }) {
  const silent = silentPeers(audit);
  if (!audit.total) {
    const running = peers.items.filter((agent) => agent.state === "alive").length;
    return h("div", h("h1", "Nothing needs attention"), h("p", `${plural(peers.total, "peer")}, ${running} running.`));
  }
  const oldest = audit.groups.map((group) => group.oldest_at).sort()[0];
  const names = silent.length > 3 ? `${silent.length} agents` : silent.join(", ");
  return h(
    "div",
    h("h1", `${plural(audit.total, "message")} need${audit.total === 1 ? "s" : ""} attention`),
    h(
      "p",
      silent.length > 0 && h("strong.alarm", `Running, but stopped receiving: ${names}. `),
      "The oldest is from ",
      ago(oldest),
      ".",
    ),
  );
}

const silentPeers = (audit) => [...new Set(audit.groups.filter((g) => g.stopped_receiving).map((g) => g.peer))];

const choices = (label, options, chosen, choose) =>
  h(
    "div.choices",
    { role: "group", "aria-label": label },
    options.map(([value, text]) =>
      h("button", { "aria-pressed": String(value === chosen), onclick: () => choose(value) }, text),
    ),
  );

function select(label, all, options, chosen, choose) {
  const listed = !chosen || options.some(([value]) => String(value) === chosen) ? options : [...options, [chosen, chosen]];
  return h(
    "select",
    { "aria-label": label, onchange: (event) => choose(event.target.value) },
    [["", all], ...listed].map(([value, text]) =>
      h("option", { "data-key": `${value}`, value: `${value}` || true, selected: `${value}` === (chosen ?? "") }, text),
    ),
  );
}

function messages(view, data, act) {
  const tabs = [["audit", "Needs attention"], ["recent", "All messages"], ...(view.q ? [["search", "Search"]] : [])];
  const list = { audit: groups, recent, search: results }[view.tab];
  return h(
    "section.card.messages",
    { "aria-label": "Messages" },
    h(
      "div.toolbar",
      choices("List", tabs, view.tab, (tab) => act.show({ tab, cursors: [] })),
      view.tab === "audit" && filters(view.filter, data.audit, act),
    ),
    data.list ? list(data.list, view, act) : empty("Loading…"),
  );
}

function filters(filter, audit, act) {
  const names = (counts) => Object.keys(counts).sort().map((name) => [name, name]);
  const set = (name) => (value) => act.filter({ ...filter, [name]: value });
  return h(
    "div.filters",
    select("Peer", "Every peer", names(audit.by_peer), filter.peer, set("peer")),
    select("Reason", "Every reason", names(audit.by_reason), filter.reason, set("reason")),
    select("Age", "Any age", AGES, filter.older_than, set("older_than")),
  );
}

function groups(page, view, act) {
  if (!page.total) {
    return Object.values(view.filter).some(Boolean)
      ? empty("Nothing matches these filters")
      : empty("All clear", "A message appears here when it is stuck, lost, unverified or unanswered.");
  }
  const alone = page.groups.length === 1;
  const shown = page.groups.slice(0, view.groupsShown);
  return [
    shown.map((group) => {
      const items = page.items.filter((r) => r.to === group.peer && r.attention.reason === group.reason);
      const selection = { ...view.filter, peer: group.peer, reason: group.reason };
      const more = !alone && group.count > items.length;
      return h(
        `section.group${group.stopped_receiving ? ".silent" : ""}`,
        { "data-key": `${group.peer} ${group.reason}`, "aria-label": `${group.peer}: ${group.reason}` },
        groupHeader(group, (action) => act.triageAll(action, selection, group)),
        h("p.next", h("b", "Next: "), sentence(group.next_action)),
        rows(items, act),
        more && h("button.link", { onclick: () => act.filter(selection) }, `Show all ${number(group.count)}`),
      );
    }),
    shown.length < page.groups.length &&
      h(
        "div.pager",
        `${shown.length} of ${plural(page.groups.length, "group")}`,
        h("button", { onclick: () => act.show({ groupsShown: 2 * view.groupsShown }) }, "Show more"),
      ),
    alone && pager(page, view, act),
  ];
}

function groupHeader(group, triage) {
  const waiting = ["stuck_pending", "loop_brake"].includes(group.reason);
  return h(
    "header",
    h(
      "div",
      h(
        "h3",
        h("bdi", group.peer),
        badge("warn", `${number(group.count)} ${group.reason}`),
        group.stopped_receiving && badge("bad", "stopped receiving"),
      ),
      h(
        "p.facts",
        peerState(group.peer_state),
        h("span", `layer: ${group.layer}`),
        h("span", "oldest ", ago(group.oldest_at)),
        h("span", group.last_verified_at ? ["last verified ", ago(group.last_verified_at)] : "never verified"),
      ),
    ),
    h(
      "div.actions",
      group.reason !== "not_sent" &&
        h("button", { onclick: () => triage(waiting ? "cancel" : "verify") }, waiting ? "Cancel all" : "Verify all"),
      h("button", { onclick: () => triage("dismiss") }, "Dismiss all"),
    ),
  );
}

function recent(page, view, act) {
  if (!page.total) return empty("No messages yet", "Send one with `signfor send NAME TEXT`.");
  return [rows(page.items, act), pager(page, view, act)];
}

function results(page, view, act) {
  return [
    page.unindexed > 0 && h("p.notice", `Indexing: ${plural(page.unindexed, "message")} not searched yet.`),
    page.note && h("p.notice", page.note),
    page.total
      ? [rows(page.items, act), pager(page, view, act)]
      : empty("No message matches", "Search for the start of an id, or for words in a body."),
  ];
}

const rows = (receipts, act) =>
  h(
    "ul.rows",
    receipts.map((receipt) =>
      h(
        "li",
        { "data-key": receipt.message_id },
        h(
          "button.row",
          { "data-id": receipt.message_id, onclick: () => act.open(receipt.message_id) },
          h("code.id", receipt.message_id.slice(0, 23)),
          h("span.what", parties(receipt), receipt.body && h("bdi.excerpt", inert(receipt.body.slice(0, 200)))),
          status(receipt),
          ago(receipt.created_at),
        ),
      ),
    ),
  );

function pager(page, { cursors }, act) {
  const turn = (text, to) => h("button", { disabled: !to, onclick: () => act.show({ cursors: to }) }, text);
  return h(
    "div.pager",
    `${number(page.items.length)} of ${plural(page.total, "message")}`,
    (cursors.length > 0 || page.next_cursor) &&
      h(
        "div.actions",
        turn("Previous", cursors.length > 0 && cursors.slice(0, -1)),
        turn("Next", page.next_cursor && [...cursors, page.next_cursor]),
      ),
  );
}

function peers({ peers, audit }, act) {
  const silent = silentPeers(audit);
  const counts = new Map(Object.entries(audit.by_peer));
  const row = (agent) => {
    const name = peerName(agent);
    const count = counts.get(name);
    const facts = [agent.route !== "mailbox" && agent.route, agent.status, agent.backlog && `${number(agent.backlog)} waiting`];
    return h(
      "li",
      { "data-key": name },
      h("bdi.name", { title: agent.address }, name),
      count &&
        h(
          `button.badge.${silent.includes(name) ? "bad" : "warn"}`,
          { "aria-label": `${count} for ${name} in the audit`, onclick: () => act.filter({ peer: name }) },
          number(count),
        ),
      h(
        "p.facts",
        peerState(agent.state),
        facts.filter(Boolean).map((fact) => h("span", fact)),
        agent.last_verified_at && h("span", "verified ", ago(agent.last_verified_at)),
      ),
    );
  };
  return h(
    "section.card.peers",
    { "aria-label": "Peers" },
    h("h2", "Peers"),
    peers.total
      ? h("ul", peers.items.map(row))
      : empty("No peers yet", "Start an agent, or run `signfor register NAME`."),
    peers.next_cursor && h("p.pager", sentence(`${peers.items.length} of ${peers.total}; \`signfor list\` has all.`)),
  );
}
