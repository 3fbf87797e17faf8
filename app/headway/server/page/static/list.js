// One row for each rollout: the legend of the charts, and what was scored.

import { $, clone, fill, phrases, score } from "./dom.js";

function note({ fields, reply, error, uploaded }) {
  if (error) return error;
  if (!fields) return "Not scored yet. Fill in the form and press Score.";
  if (!reply && uploaded === null) return "Waiting…";
  if (!reply) return uploaded < 1 ? `Uploading… ${Math.floor(uploaded * 100)}%` : "Scoring…";
  return phrases(
    fields.task && `“${fields.task}”`,
    fields.goal && `toward ${fields.goal.name}`,
    reply.model,
    reply.mode === "prefix" && "prefix mode",
    `${reply.progress.length} of ${reply.source_frames} frames${reply.thinned ? " (thinned)" : ""}`,
    reply.summary.stalled && "stalled at the end",
  );
}

export class List {
  #rows = new Map();

  constructor(element, rollouts) {
    this.element = element;
    this.rollouts = rollouts;
  }

  draw() {
    const { all, selected } = this.rollouts;
    for (const [rollout, row] of this.#rows) {
      if (all.includes(rollout)) continue;
      row.remove();
      this.#rows.delete(rollout);
    }
    for (const rollout of all) {
      const row = this.#rows.get(rollout) ?? this.#add(rollout);
      row.classList.toggle("failed", Boolean(rollout.error));
      row.classList.toggle("pending", rollout.pending);
      $(".pick", row).ariaPressed = rollout === selected;
      $("dl", row).hidden = !rollout.reply;
      fill(row, {
        ".note": note(rollout),
        ".final-progress": score(rollout.reply?.summary.final_progress),
        ".final-success": score(rollout.reply?.summary.final_success),
      });
    }
    this.element.classList.toggle("with-success", all.some((rollout) => rollout.reply?.success));
  }

  point(time) {
    for (const [rollout, row] of this.#rows) fill(row, { ".now": score(rollout.valueAt("progress", time)) });
  }

  #add(rollout) {
    const row = this.element.appendChild(clone("#rollout-row"));
    row.style.setProperty("--colour", rollout.colour);
    fill(row, { ".name": rollout.file.name });
    $(".pick", row).onclick = () => this.rollouts.select(rollout);
    $(".remove", row).onclick = () => this.rollouts.remove(rollout);
    $(".remove", row).ariaLabel = `Remove ${rollout.file.name}`;
    this.#rows.set(rollout, row);
    return row;
  }
}
