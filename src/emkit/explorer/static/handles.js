// The numbered means. They are HTML over the plot, since `touch-action` does nothing on the parts of an SVG.
import { colour } from "./charts.js";

const SLIP = { mouse: 4, pen: 6, touch: 8 }; // Pixels. A pointer that stays within them has only tapped.
const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowDown: [1, -1], ArrowUp: [1, 1] };

// It calls `onMove(c, moved, gesture)`: `moved` maps the mean to its new place, and `gesture` is one object for a whole
// drag, or for all the keys pressed while a handle has the focus.
export class Handles {
  #maps;

  constructor(layer, ranges, onMove) {
    Object.assign(this, { layer, ranges, onMove });
  }

  draw(means, maps) {
    this.#maps = maps;
    while (this.layer.children.length > means.length) this.layer.lastChild.remove();
    means.forEach((mean, c) => {
      const handle = this.layer.children[c] ?? this.#add(c), [across, up] = maps.pixelOf(mean);
      Object.assign(handle.style, { left: `${across}px`, top: `${up}px` });
      Object.assign(handle, { ariaValueNow: mean[0], ariaValueText: mean.map((value) => value.toPrecision(4)).join(", ") });
    });
  }

  #add(c) {
    const [ariaValueMin, ariaValueMax] = this.ranges[0], ariaLabel = `Mean of component ${c}`;
    const handle = this.layer.appendChild(document.createElement("div"));
    Object.assign(handle, { className: "handle", textContent: c, tabIndex: 0, role: "slider", ariaLabel, ariaValueMin, ariaValueMax });
    handle.style.setProperty("--colour", colour(c));
    this.#followPointer(handle, c);
    this.#followKeys(handle, c);
    return handle;
  }

  #followPointer(handle, c) {
    let drag;
    handle.addEventListener("pointerdown", (event) => {
      if (event.button) return;
      handle.setPointerCapture(event.pointerId);
      drag = { down: event, left: parseFloat(handle.style.left), top: parseFloat(handle.style.top), begun: false };
    });
    handle.addEventListener("pointermove", (event) => {
      if (!handle.hasPointerCapture(event.pointerId)) return;
      const across = event.clientX - drag.down.clientX, down = event.clientY - drag.down.clientY;
      const distance = this.ranges.length === 1 ? Math.abs(across) : Math.hypot(across, down);
      drag.begun ||= distance > (SLIP[event.pointerType] ?? SLIP.mouse);
      const mean = this.#maps.meanAt([drag.left + across, drag.top + down]);
      if (drag.begun) this.onMove(c, () => this.#kept(mean), drag);
    });
  }

  #followKeys(handle, c) {
    let visit = {};
    handle.addEventListener("blur", () => (visit = {}));
    handle.addEventListener("keydown", (event) => {
      if (!ARROWS[event.key]) return;
      event.preventDefault();
      const [axis, sign] = ARROWS[event.key], j = Math.min(axis, this.ranges.length - 1), [low, high] = this.ranges[j];
      const step = (sign * (high - low)) / (event.shiftKey ? 10 : 60);
      this.onMove(c, (mean) => this.#kept(mean.with(j, mean[j] + step)), visit);
    });
  }

  #kept(mean) {
    return mean.map((value, j) => Math.max(this.ranges[j][0], Math.min(this.ranges[j][1], value)));
  }
}
