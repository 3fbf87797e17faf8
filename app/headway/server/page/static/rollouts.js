// The rollouts on the page, and the queue that scores them one at a time.

import { progress } from "./api.js";

const COLOURS = 8;

export class Rollout {
  /** The fields that it is scored with, or null before it has any. */
  fields = null;
  reply = null;
  error = null;
  /** The share of the file that has been sent, or null before its turn. */
  uploaded = null;
  cancel = new AbortController();

  constructor(file, slot) {
    this.file = file;
    this.slot = slot;
    this.colour = `var(--series-${slot % COLOURS})`;
  }

  get pending() {
    return Boolean(this.fields) && !this.reply && !this.error;
  }

  /** The index of the scored frame nearest to a time. Scores are never interpolated. */
  sampleAt(time) {
    const times = this.reply.timestamps;
    return times.findIndex((at, index) => index === times.length - 1 || time <= (at + times[index + 1]) / 2);
  }

  valueAt(series, time) {
    return this.reply?.[series]?.[this.sampleAt(time)];
  }
}

/** Dispatches `change`, and `upload` for the progress of an upload alone. */
export class Rollouts extends EventTarget {
  all = [];
  selected = null;
  #working = false;

  add(file) {
    let slot = 0;
    while (this.all.some((rollout) => rollout.slot === slot)) slot++;
    const rollout = new Rollout(file, slot);
    this.all.push(rollout);
    this.select(this.selected?.pending ? this.selected : rollout);
    return rollout;
  }

  remove(rollout) {
    rollout.cancel.abort();
    this.all = this.all.filter((other) => other !== rollout);
    this.select(rollout === this.selected ? (this.all[0] ?? null) : this.selected);
  }

  select(rollout) {
    this.selected = rollout;
    this.#tell("change");
  }

  score(rollouts, fields) {
    for (const rollout of rollouts) {
      rollout.cancel.abort();
      Object.assign(rollout, { fields, reply: null, error: null, uploaded: null, cancel: new AbortController() });
    }
    this.#tell("change");
    if (!this.#working) this.#work();
  }

  async #work() {
    this.#working = true;
    for (let rollout; (rollout = this.all.find((other) => other.pending)); ) {
      const { signal } = rollout.cancel;
      const onUpload = (share) => {
        rollout.uploaded = share;
        this.#tell("upload");
      };
      try {
        rollout.reply = await progress({ ...rollout.fields, video: rollout.file }, { signal, onUpload });
      } catch (error) {
        if (!signal.aborted) rollout.error = error.message;
      }
      this.#tell("change");
    }
    this.#working = false;
  }

  #tell(what) {
    this.dispatchEvent(new Event(what));
  }
}
