// The one clock that the video, the curves and the slider follow. It also runs where there is no picture.

import { $, display, fill } from "./dom.js";

/** A seek to a frame's exact time can round to the frame before. */
const NUDGE = 0.001;
const STEPS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 };

/** Dispatches `time`. */
export class Player extends EventTarget {
  time = 0;
  /** The last scored time of the longest rollout. */
  end = 0;
  #rollout = null;
  /** The video's time at its first frame, from which scores count. Null while there is no picture. */
  #origin = null;
  #animation = null;

  constructor(viewer) {
    super();
    Object.assign(this, { viewer, video: $("video", viewer), scrubber: $("#scrubber", viewer) });
    this.video.onloadedmetadata = () => this.#open();
    this.video.onerror = () => this.#picture(false);
    this.video.onclick = $("#play", viewer).onclick = () => (this.#animation ? this.#pause() : this.#play());
    this.scrubber.oninput = () => this.scrub(this.scrubber.valueAsNumber);
    this.scrubber.onkeydown = (event) => this.#step(event);
  }

  show({ all, selected }) {
    this.viewer.hidden = !selected;
    this.end = Math.max(0, ...all.map((rollout) => rollout.reply?.timestamps.at(-1) ?? 0));
    this.scrubber.max = this.end;
    this.scrubber.disabled = $("#play", this.viewer).disabled = !this.end;
    if (selected !== this.#rollout) {
      this.#pause();
      this.#rollout = selected;
      this.#picture(true);
      display(this.video, selected?.file);
      fill(this.viewer, { "#showing": selected?.file.name });
      this.viewer.style.setProperty("--colour", selected?.colour);
    }
    if (this.time > this.end) this.scrub(0);
  }

  scrub(time) {
    this.#pause();
    this.#move(time);
    if (this.#origin !== null) this.video.currentTime = this.#origin + this.time + NUDGE;
  }

  /** Show the time on the slider and the clock. */
  point() {
    this.scrubber.value = this.time;
    this.scrubber.ariaValueText = `${this.time.toFixed(1)} seconds`;
    fill(this.viewer, { "#clock": `${this.time.toFixed(1)} / ${this.end.toFixed(1)} s` });
  }

  #open() {
    // A browser that can decode only the sound reports no error.
    if (!this.video.videoWidth) return this.#picture(false);
    // A file's own clock need not start at 0, and only its first frame tells where it does.
    this.video.requestVideoFrameCallback((_, { mediaTime }) => {
      this.#origin = mediaTime;
      this.scrub(this.time);
    });
    this.video.currentTime = NUDGE;
  }

  #picture(shown) {
    this.#origin = null;
    this.video.hidden = !shown;
    $("#no-picture", this.viewer).hidden = shown;
  }

  /** The arrow keys go from one scored frame to the next. */
  #step(event) {
    const [direction, times] = [STEPS[event.key], this.#rollout.reply?.timestamps];
    if (!direction || !times) return;
    event.preventDefault();
    const next = direction > 0 ? times.find((at) => at > this.time) : times.findLast((at) => at < this.time);
    this.scrub(next ?? direction * this.end);
  }

  #move(time) {
    this.time = Math.min(Math.max(time, 0), this.end);
    this.dispatchEvent(new Event("time"));
  }

  #play() {
    this.scrub(this.time < this.end ? this.time : 0);
    const pictured = () => this.#origin !== null && !this.video.ended;
    // The promise rejects on a pause that comes first, or on an error, which `onerror` shows.
    if (pictured() && this.video.currentTime < this.video.duration) this.video.play().catch(() => {});
    let before;
    const tick = (now) => {
      const following = pictured() && !this.video.paused;
      this.#move(following ? this.video.currentTime - this.#origin : this.time + (now - (before ?? now)) / 1000);
      before = now;
      if (this.time < this.end) this.#animation = requestAnimationFrame(tick);
      else this.scrub(this.end);
    };
    this.#animation = requestAnimationFrame(tick);
    $("#play", this.viewer).ariaLabel = "Pause";
  }

  #pause() {
    cancelAnimationFrame(this.#animation);
    this.#animation = null;
    this.video.pause();
    $("#play", this.viewer).ariaLabel = "Play";
  }
}
