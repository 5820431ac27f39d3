// The three charts. They are SVG in percentages, so they fit any width without scaling their text.

import { h } from "./dom.js";
import { duration, empty, moment, number, percent, plural, sum } from "./format.js";

const HEIGHT = 96;
const pc = (share) => `${(share * 100).toFixed(3)}%`;
const rate = (period) => period.verified / (period.verified + period.unverified);
const key = (tone, text) => h("span.key", h(`i.${tone}`), text);

const card = (title, figure, note, ...content) =>
  h("section.card.chart", { "aria-label": title }, h("h2", title), h("p.figure", h("b", figure), note), content);

/** `ticks`: [share of the height, label]. `marks(period, at)` draws one period, and `tell` words it. */
function plot(trends, summary, ticks, marks, tell) {
  const { periods, period_seconds: length } = trends;
  const form = length > 3600 ? { month: "short", day: "numeric" } : { hour: "numeric", minute: "2-digit" };
  const width = 1 / periods.length;
  return h(
    "svg.plot",
    { height: HEIGHT + 22, role: "img", "aria-label": summary },
    ticks.map(([share, label]) => [
      h("line.grid", { x1: 0, x2: "100%", y1: HEIGHT * (1 - share), y2: HEIGHT * (1 - share) }),
      h("text", { x: -8, y: HEIGHT * (1 - share) + 4, "text-anchor": "end" }, label),
    ]),
    periods.map((period, at) =>
      h(
        "g",
        h("title", `From ${moment(period.start)}: ${tell(period)}${period.sampled ? " (estimated)" : ""}`),
        h("rect.hover", { x: pc(at * width), width: pc(width), y: 0, height: HEIGHT }),
        marks(period, at, width),
      ),
    ),
    [0, 8, 16].map((at) =>
      h("text", { x: pc(at * width), y: HEIGHT + 18 }, new Date(periods[at].start).toLocaleString([], form)),
    ),
    h("text", { x: "100%", y: HEIGHT + 18, "text-anchor": "end" }, "now"),
  );
}

export function rateChart(trends) {
  const { whole } = trends;
  const decided = whole.verified + whole.unverified;
  if (!decided) {
    const hint = whole.open ? `${plural(whole.open, "message")} still open.` : "";
    return card("Verified rate", "–", "", empty("No results in this period", hint));
  }
  const column = (period, at, width) => {
    if (Number.isNaN(rate(period))) return [];
    const split = HEIGHT * (1 - rate(period));
    const place = { x: pc((at + 0.12) * width), width: pc(0.76 * width) };
    return [
      h("rect.unverified", { ...place, y: 0, height: split }),
      h("rect.verified", { ...place, y: split, height: HEIGHT - split }),
    ];
  };
  const tell = (p) => `${number(p.verified)} verified, ${number(p.unverified)} not verified, ${number(p.open)} open`;
  return card(
    "Verified rate",
    `${whole.sampled ? "≈ " : ""}${percent(rate(whole))}`,
    `of ${whole.sampled ? "about " : ""}${plural(decided, "message")}`,
    plot(trends, tell(whole), [[0, "0%"], [0.5, "50%"], [1, "100%"]], column, tell),
    h("p.legend", key("verified", "verified"), key("unverified", "not verified"), whole.sampled && h("span", "sampled")),
  );
}

const SCALE = [0.001, 0.01, 0.1, 1, 10, 60, 600, 3600, 86400, 30 * 86400];

export function proofChart(trends) {
  const { whole, periods } = trends;
  if (whole.median_seconds === null) return card("Time to proof", "–", "", empty("Nothing verified in this period"));
  const times = periods.flatMap((p) => (p.median_seconds === null ? [] : [p.median_seconds, p.p95_seconds]));
  const first = Math.max(SCALE.findLastIndex((step) => step <= Math.min(...times)), 0);
  const low = SCALE[first];
  const high = SCALE.find((step) => step > low && step >= Math.max(...times)) ?? Math.max(...times, 2 * low);
  const share = (seconds) => Math.log(Math.max(seconds, low) / low) / Math.log(high / low);
  const steps = SCALE.filter((step) => step >= low && step <= high);
  const ticks = steps.filter((_, at) => steps.length < 6 || at % 2 === 0).map((step) => [share(step), duration(step)]);
  const marks = (period, at, width) =>
    ["p95", "median"].map((name) => {
      const [before, now] = [periods[at - 1]?.[`${name}_seconds`] ?? null, period[`${name}_seconds`]];
      if (now === null) return [];
      const [x, y] = [pc((at + 0.5) * width), HEIGHT * (1 - share(now))];
      const from = before !== null && { x1: pc((at - 0.5) * width), y1: HEIGHT * (1 - share(before)) };
      return [from && h(`line.${name}`, { ...from, x2: x, y2: y }), h(`circle.${name}`, { cx: x, cy: y, r: 2.5 })];
    });
  const tell = (p) =>
    p.median_seconds === null ? "nothing verified" : `median ${duration(p.median_seconds)}, 95% within ${duration(p.p95_seconds)}`;
  return card(
    "Time to proof",
    duration(whole.median_seconds),
    `median; 95% within ${duration(whole.p95_seconds)}`,
    plot(trends, tell(whole), ticks, marks, tell),
    h("p.legend", key("median", "median"), key("p95", "95th percentile"), whole.sampled && h("span", "sampled")),
  );
}

export function backlogChart({ ages, by_reason }, choose) {
  const title = "Backlog by reason and age";
  const reasons = Object.entries(by_reason).sort(([, a], [, b]) => sum(b) - sum(a));
  if (!reasons.length) return card(title, "0", "", empty("The backlog is empty"));
  const labels = [...ages.map((age) => `under ${duration(age)}`), "older"];
  const totals = reasons.map(([, counts]) => sum(counts));
  const row = ([reason, counts]) =>
    h(
      "button.bar",
      {
        "data-key": reason,
        title: counts.map((count, age) => `${labels[age]}: ${number(count)}`).join(", "),
        onclick: () => choose({ reason }),
      },
      h("span", reason),
      h(
        "svg",
        { height: 12, "aria-hidden": "true" },
        counts.map((count, age) => {
          const place = { x: pc(sum(counts.slice(0, age)) / totals[0]), width: pc(Math.max(count / totals[0], 0.01)) };
          return count > 0 && h(`rect.age${age}`, { ...place, height: 12 });
        }),
      ),
      h("b", number(sum(counts))),
    );
  return card(
    title,
    number(sum(totals)),
    `for ${plural(reasons.length, "reason")}`,
    h("div.bars", reasons.map(row)),
    h("p.legend", labels.map((label, age) => key(`age${age}`, label))),
  );
}
