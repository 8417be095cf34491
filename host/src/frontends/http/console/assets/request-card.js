// An approval or a set of questions, with the means to answer it.

import { describe, post, turnPath } from "./api.js";
import { actionBlock, jsonBlock, reveal } from "./code.js";
import { badge, button, element, facts, form } from "./dom.js";
import { sessionLink } from "./sessions.js";

/** The server ends a summary in one of these ways if it leaves out a part of the action. */
const CUT_SHORT = /(more bytes\)|not shown\.\])$/;

/** @param {Api.Token} me @param {Api.Turn} turn @param {Api.Approval | Api.Questions} request */
export function requestCard(me, turn, request) {
  const isAdmin = me.role === "admin";
  const mayAnswer = isAdmin || turn.token === me.name;
  const controls = element("fieldset", { class: "stack", disabled: !mayAnswer });
  const outcome = element("span", { class: "outcome", role: "status", tabindex: "-1" });
  const problem = element("p", { class: "problem", role: "alert" });
  const node = element("article", { class: "card stack request" });
  let isSending = false;

  /** The card keeps its size, so that the cards below it stay where they are. @param {string} text */
  function settle(text) {
    outcome.textContent = text;
    if (controls.contains(document.activeElement)) outcome.focus({ preventScroll: true });
    controls.disabled = true;
    for (const input of controls.querySelectorAll("input")) {
      if (input.type === "password") input.value = "";
    }
    node.classList.add("done");
  }

  /** @param {object} body @param {string} text */
  async function answer(body, text) {
    if (isSending) return;
    isSending = true;
    try {
      await post(`${turnPath(turn.id)}/requests/${request.request}`, body);
      problem.textContent = "";
      settle(text);
    } catch (error) {
      problem.textContent = describe(error);
    }
    isSending = false;
  }

  /** @param {Api.Approval} approval */
  function approvalParts(approval) {
    const mayApprove = isAdmin || !approval.needsAdmin;
    const approve = button("Approve", () => answer({ approved: true }, "Approved"), "primary");
    const always = button("Approve for the session", () => {
      return answer({ approved: true, forSession: true }, "Approved for the session");
    });
    const offer = mayApprove && approval.forSession !== undefined && reveal(approval.forSession);
    const reason = element("input", { type: "text", autocomplete: "off" });
    const sendDenial = () => answer({ approved: false, reason: reason.value }, "Denied");
    const deny = button("Deny", sendDenial);
    const hint = "Only an admin can approve this. You can deny it, or wait.";
    const choices = [mayApprove && approve, offer && always, deny];
    controls.append(
      form(
        sendDenial,
        element("label", { class: "hint" }, "If you deny it, tell the agent why", reason),
      ),
      element("div", { class: "actions" }, ...choices, outcome),
    );
    if (offer) controls.append(element("p", { class: "hint" }, "For the session: ", offer, "."));
    const label = element("summary", {}, "All arguments");
    const hasSummary = approval.summary.trim() !== "";
    const open = !hasSummary || CUT_SHORT.test(approval.summary);
    return [
      hasSummary && actionBlock(approval),
      approval.details !== null && element("details", { open }, label, jsonBlock(approval.details)),
      mayAnswer && !mayApprove && element("p", { class: "hint" }, hint),
      controls,
    ];
  }

  /** @param {Api.Questions} asked */
  function questionParts({ questions }) {
    const fields = questions.map(questionField);
    const send = element("button", { class: "primary" }, "Answer");
    const skip = button("Skip", () => answer({ answers: {} }, "Skipped"));
    const actions = element("div", { class: "actions" }, send, skip, outcome);
    controls.append(...fields.map((field) => field.node), actions);
    const answers = () => Object.fromEntries(fields.map((field) => [field.id, field.value()]));
    return [form(() => answer({ answers: answers() }, "Answered"), controls)];
  }

  const isApproval = request.type === "approval";
  const title = element(
    "h3",
    {},
    ...(isApproval ? ["Allow ", reveal(request.tool), "?"] : ["Question"]),
  );
  const warning = isApproval && request.needsAdmin && badge("waiting", "not sandboxed");
  const parts = [
    element(
      "header",
      {},
      element("div", { class: "bar" }, title, warning),
      facts(turn.token, sessionLink(turn.session)),
    ),
    ...(isApproval ? approvalParts(request) : questionParts(request)),
    !mayAnswer &&
      element("p", { class: "hint" }, "You did not start this turn, so an admin must answer."),
    problem,
  ];
  node.append(...parts.filter((part) => part !== false));
  return { node, finish: () => outcome.textContent || settle("No longer waiting") };
}

/** @param {Api.Question} asked @param {number} index */
function questionField({ id, question, options, isOther, isSecret }, index) {
  const input = element("input", { type: isSecret ? "password" : "text", autocomplete: "off" });
  const radios = options.map(({ label }) => {
    return element("input", { type: "radio", name: `question-${index}`, value: label });
  });
  const value = () => radios.find((radio) => radio.checked)?.value ?? (input.value || null);
  if (options.length === 0) {
    return { id, value, node: element("label", { class: "prose" }, question, input) };
  }

  // A choice and a typed answer replace each other, so the form shows what it will send.
  input.addEventListener("input", () => radios.forEach((radio) => (radio.checked = false)));
  const choices = options.map(({ label, description }, place) => {
    radios[place].addEventListener("change", () => (input.value = ""));
    const text = element("span", {}, label, " ", element("span", { class: "hint" }, description));
    return element("label", { class: "choice" }, radios[place], text);
  });
  const legend = element("legend", { class: "prose" }, question);
  const other = isOther && element("label", { class: "hint" }, "Another answer", input);
  return { id, value, node: element("fieldset", {}, legend, ...choices, other) };
}
