// The request: it asks only for what the chosen model needs.

import { $, display, fill } from "./dom.js";

export class RequestForm {
  #models = [];
  #example = {};
  #goalPrompt = $("#goal-name").textContent;

  constructor(element) {
    this.element = element;
    this.inputs = element.elements;
    this.inputs.model.onchange = () => this.#fit();
    this.inputs.goal.onchange = () => this.#showGoal();
    // A browser cannot point at a bad field that is folded away.
    const sampling = $("details", element);
    sampling.addEventListener("invalid", () => (sampling.open = true), { capture: true });
  }

  offer(models) {
    const select = this.inputs.model;
    const names = (list) => list.map((model) => model.name).join("\n");
    if (names(models) !== names(this.#models)) {
      const chosen = models.find((model) => model.name === select.value) ?? models.find((model) => model.default);
      select.replaceChildren(...models.map(({ name }) => new Option(name, name, false, name === chosen.name)));
    }
    this.#models = models;
    this.#fit();
  }

  get wantsGoal() {
    return !this.inputs.goal.disabled;
  }

  set goal(file) {
    const transfer = new DataTransfer();
    if (file) transfer.items.add(file);
    this.inputs.goal.files = transfer.files;
    this.#showGoal();
  }

  fillExample({ task, goal }) {
    this.inputs.task.value = task;
    this.goal = goal;
    this.#example = { task, goal: this.inputs.goal.files[0] };
  }

  /** The example's task and goal would give any other rollout a plausible curve that means nothing. */
  clearExample() {
    if (this.inputs.task.value === this.#example.task) this.inputs.task.value = "";
    if (this.inputs.goal.files[0] === this.#example.goal) this.goal = null;
    this.#example = {};
  }

  /** The fields to send, or null after pointing at the one that is missing. An empty field is left out. */
  fields() {
    if (!this.element.reportValidity()) return null;
    return Object.fromEntries([...new FormData(this.element)].filter(([, value]) => value !== ""));
  }

  #fit() {
    const { needs } = this.#models.find((model) => model.name === this.inputs.model.value);
    for (const name of ["task", "goal"]) {
      $(`#${name}-field`).hidden = this.inputs[name].disabled = !needs.includes(name);
    }
  }

  #showGoal() {
    const [file] = this.inputs.goal.files;
    display($("#goal-picture"), file);
    $("#goal-picture").hidden = !file;
    $("#goal-name").classList.toggle("muted", !file);
    fill(this.element, { "#goal-name": file?.name ?? this.#goalPrompt });
  }
}
