// Each model's state and golden verdict.

import { $, clone, fill, phrases } from "./dom.js";

const STATES = { failed: "Out of service", loading: "Loading", ready: "Ready" };
const VOUCHERS = { recorded: "its recorded series", reference: "the reference path" };
const megabytes = new Intl.NumberFormat("en", { style: "unit", unit: "megabyte", maximumSignificantDigits: 3 });

export function setBadge(badge, state, text = STATES[state]) {
  badge.dataset.state = state;
  badge.textContent = text;
}

function verdict(golden) {
  if (!golden) return "No golden verdict yet.";
  const error = golden.error === null ? "" : `: error ${golden.error.toExponential(1)}, tolerance ${golden.tolerance}`;
  const outcome = golden.passed ? "passed" : "failed";
  return `Golden check ${outcome} ${Math.round(golden.age_s)} s ago, against ${VOUCHERS[golden.kind]}${error}.`;
}

export function showModels(models) {
  const list = $("#models ul");
  if (list.children.length !== models.length) list.replaceChildren(...models.map(() => clone("#model-card")));
  models.forEach((model, index) => {
    const card = list.children[index];
    setBadge($(".badge", card), model.state);
    fill(card, {
      ".name": model.name,
      ".facts": phrases(
        model.default && "default",
        `${model.family} family`,
        model.device,
        model.dtype,
        model.quantization !== "none" && model.quantization,
        model.weight_bytes && megabytes.format(model.weight_bytes / 1e6),
      ),
      ".golden": verdict(model.golden),
      ".detail": model.detail,
    });
  });
  const worst = Object.keys(STATES).find((state) => models.some((model) => model.state === state));
  const ready = models.filter((model) => model.state === "ready").length;
  setBadge($("#status"), worst, ready && worst !== "ready" ? `${ready} of ${models.length} ready` : undefined);
}
