// One image with its boxes, which can be zoomed and panned.

import { clamp, find } from "viewer/dom.js";
import { drawMarks } from "viewer/marks.js";

/** @import { Box } from "viewer/study.js" */
/**
 * @typedef {object} Scene
 * @property {string} name
 * @property {(Node | string)[]} caption
 * @property {number} width Of the original image, whose pixels the boxes are in.
 * @property {number} height
 * @property {number} aspect A pixel's height over its width.
 * @property {string} turned A warning, where this is not the radiological view.
 * @property {string} pixels The picture's address; empty if there is none.
 * @property {string} heat
 * @property {string} absent Why there is none.
 * @property {Box[]} boxes
 */

const MOST_ZOOM = 40;
const BOX_SHARE = 0.3; // of the view, when zoomed to a box: a finding is judged against what surrounds it
const LEAST_SURROUNDINGS = 96; // pixels of the image; fewer are only a blur
const NOT_FOUND = "Its file was not found. Keep this page beside its viewer folder.";

/** @param {string} address @param {string} className @param {string} description */
function load(address, className, description) {
  const image = Object.assign(new Image(), { className, alt: description, src: address });
  return image.decode().then(
    () => image,
    () => null,
  );
}

export class Pane {
  #asked = 0;
  #shown = 0;
  #nextBox = 0;
  /** @type {Scene | null} */
  #scene = null;

  /** @param {HTMLElement} figure @param {boolean} severalClasses */
  constructor(figure, severalClasses) {
    this.severalClasses = severalClasses;
    this.figure = figure;
    this.caption = find("figcaption", HTMLElement, figure);
    this.frame = find(".frame", HTMLElement, figure);
    this.sheet = find(".sheet", HTMLElement, figure);
    this.marks = find(".marks", SVGElement, figure);
    this.absent = find(".absent", HTMLElement, figure);
    this.turned = find(".turned", HTMLElement, figure);
    this.panzoom = Panzoom(this.sheet, {
      canvas: true,
      cursor: "grab",
      minScale: 1,
      maxScale: MOST_ZOOM,
      step: 0.5,
      handleStartEvent: () => {}, // the default would keep the keyboard's focus from following the click
    });
    this.sheet.addEventListener("panzoomchange", () => this.#draw());
    this.sheet.addEventListener("panzoomzoom", () => this.panzoom.getScale() === 1 && this.fit());
    new ResizeObserver(() => this.#draw()).observe(this.frame);
  }

  /**
   * Picture, boxes and caption change together, once the picture is decoded, so no box lies on another slice.
   * @param {Scene} scene @param {boolean} fit Whether to undo any zoom.
   */
  async show(scene, fit) {
    const turn = ++this.#asked;
    this.figure.ariaBusy = "true";
    if (fit) this.fit();
    const [pixels, heat] = await Promise.all([
      scene.pixels ? load(scene.pixels, "pixels", scene.name) : null,
      scene.heat ? load(scene.heat, "heat", "Heat map") : null,
    ]);
    if (turn < this.#shown) return;
    this.#shown = turn;
    this.#nextBox = 0;
    this.#scene = pixels && scene;
    this.caption.replaceChildren(...scene.caption);
    this.sheet.replaceChildren(...(pixels ? [pixels, heat] : []).filter((image) => image !== null));
    this.turned.textContent = scene.turned;
    this.absent.hidden = pixels !== null;
    this.absent.textContent = scene.name ? `No picture. ${scene.pixels ? NOT_FOUND : scene.absent}` : scene.absent;
    this.figure.ariaBusy = String(turn < this.#asked);
    this.#draw();
  }

  fit() {
    const { x, y } = this.panzoom.getPan();
    if (x || y || this.panzoom.getScale() !== 1) this.panzoom.reset({ animate: false });
  }

  /** @param {number} factor */
  zoom(factor) {
    this.panzoom.zoom(this.panzoom.getScale() * factor);
  }

  /** In screen pixels. @param {number} x @param {number} y */
  pan(x, y) {
    const scale = this.panzoom.getScale();
    this.panzoom.pan(x / scale, y / scale, { relative: true });
  }

  /** To each box in turn, and then back to the whole image. */
  zoomToBox() {
    const scene = this.#scene;
    const box = scene?.boxes[this.#nextBox];
    this.#nextBox = box ? this.#nextBox + 1 : 0;
    if (!scene || !box) return this.fit();
    const fitted = this.#fitted(scene);
    const longer = Math.max(box.x2 - box.x1, (box.y2 - box.y1) * scene.aspect);
    const side = Math.max(LEAST_SURROUNDINGS, longer / BOX_SHARE);
    const view = Math.min(this.frame.clientWidth, this.frame.clientHeight);
    this.panzoom.zoom(clamp(view / side / fitted, 1, MOST_ZOOM));
    const across = (scene.width - box.x1 - box.x2) / 2;
    const down = (scene.height - box.y1 - box.y2) / 2;
    this.panzoom.pan(fitted * across, fitted * scene.aspect * down);
  }

  /** Screen pixels to the width of one of the image's, when all of it is in view. @param {Scene} scene */
  #fitted(scene) {
    return Math.min(this.frame.clientWidth / scene.width, this.frame.clientHeight / (scene.height * scene.aspect));
  }

  #draw() {
    const scene = this.#scene;
    if (!scene) return this.marks.replaceChildren();
    const { width, height } = this.frame.getBoundingClientRect();
    const fitted = this.#fitted(scene);
    const tall = scene.height * scene.aspect * fitted;
    for (const { style } of this.sheet.querySelectorAll("img")) {
      style.width = `${scene.width * fitted}px`;
      style.height = `${tall}px`;
      style.left = `${(width - scene.width * fitted) / 2}px`;
      style.top = `${(height - tall) / 2}px`;
    }
    // Boxes follow where the picture truly is, which may be a frame behind what Panzoom has been told.
    const picture = find(".pixels", HTMLElement, this.sheet).getBoundingClientRect();
    const origin = this.frame.getBoundingClientRect();
    const x = (/** @type {number} */ value) => picture.left - origin.left + (value * picture.width) / scene.width;
    const y = (/** @type {number} */ value) => picture.top - origin.top + (value * picture.height) / scene.height;
    const onScreen = scene.boxes.map((box) => ({ ...box, x1: x(box.x1), y1: y(box.y1), x2: x(box.x2), y2: y(box.y2) }));
    drawMarks(this.marks, onScreen, { x1: 0, y1: 0, x2: width, y2: height }, this.severalClasses);
  }
}
