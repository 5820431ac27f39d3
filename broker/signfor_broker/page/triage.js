// Act on one message or on a group of the audit. Whatever changes a message asks why first.

import { Problem, call } from "./api.js";
import { h, patch } from "./dom.js";
import { number, plural, problem } from "./format.js";

const dialog = document.getElementById("confirm");
const WORDS = {
  dismiss: ["Dismiss", "This changes the audit only. The statuses and the evidence stay."],
  cancel: ["Withdraw", "What the receiver has not seen yet will never be delivered."],
  resend: ["Resend", "The text goes out as a new message. If the first one arrived, this is a second copy."],
};
const DONE = {
  verify: "Looking for evidence. Nothing is sent.",
  release: "Released.",
  dismiss: "Dismissed.",
  cancel: "Cancelled.",
  resend: "Stored as a new message.",
};

/** Each of these resolves to a sentence about the result, or to nothing if the operator backs out. */
export function triageOne(action, message) {
  const run = async (fields) => {
    const receipt = await call(`messages/${message.message_id}/${action}`, {}, fields);
    return `${DONE[action]} ${receipt.warning ?? ""}`;
  };
  return WORDS[action] ? ask(action, "this message", run, action === "resend" && message.to) : run({});
}

export function triageAll(action, selection, { count, through }, progress) {
  const run = async (fields) => {
    let [done, skipped, cursor] = [0, [], null];
    // Messages stored after the operator looked are left alone.
    do {
      const limit = Math.min(count - done - skipped.length, 1000);
      const result = await call("audit", { ...selection, aliases: false, cursor, limit }, { action, through, ...fields });
      [done, skipped, cursor] = [done + result.items.length, skipped.concat(result.skipped), result.next_cursor];
      progress(`${number(done)} of ${number(count)}…`);
    } while (cursor && done + skipped.length < count);
    const rest = skipped.length ? ` Skipped ${number(skipped.length)}. ${skipped[0].error.fact}` : "";
    return `${plural(done, "message")}: ${DONE[action]}${rest}`;
  };
  return WORDS[action] ? ask(action, `${plural(count, "message")} to ${selection.peer}`, run) : run({});
}

function ask(action, what, run, to) {
  const [verb, consequence] = WORDS[action];
  const refusal = h("div", { role: "alert" });
  const confirm = h("button.primary", verb);
  const input = (label, attributes) => h("label", label, h("input", { required: true, autocomplete: "off", ...attributes }));
  return new Promise((resolve) => {
    const onsubmit = async (event) => {
      event.preventDefault();
      confirm.disabled = true;
      try {
        resolve(await run(Object.fromEntries(new FormData(event.target))));
        dialog.close();
      } catch (error) {
        if (!(error instanceof Problem)) throw error;
        patch(refusal, problem(error));
        confirm.disabled = false;
      }
    };
    dialog.replaceChildren(
      h(
        "form",
        { onsubmit },
        h("h2", { id: "question" }, `${verb} ${what}?`),
        h("p", consequence),
        to && input("To", { name: "to", value: to }),
        input("Reason", { name: "reason", maxlength: 4000, autofocus: true, placeholder: "Kept with the evidence" }),
        refusal,
        h("div.actions", h("button", { type: "button", onclick: () => dialog.close() }, "Back"), confirm),
      ),
    );
    dialog.onclose = () => resolve();
    dialog.showModal();
  });
}
