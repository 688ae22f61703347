// Keys, buttons and the wheel.

import { find } from "viewer/dom.js";

/** @import { Viewer } from "viewer/viewer.js" */
/** @typedef {Record<string, () => void>} Actions */

const PAGE = 10; // slices, or entries
const PAN = 60; // screen pixels
const NUDGE = 2; // steps of a slider
const OWN_ARROWS = "select, input, .details"; // there they choose, slide or scroll
const WHEEL_STEP = 40; // pixels. A mouse's notch is more, and a touchpad sends many that are less

/** @param {(steps: number) => void} step @returns {Actions} */
function stepping(step) {
  return {
    ArrowDown: () => step(1),
    ArrowUp: () => step(-1),
    PageDown: () => step(PAGE),
    PageUp: () => step(-PAGE),
    End: () => step(Infinity),
    Home: () => step(-Infinity),
  };
}

/** @param {Viewer} viewer @returns {Actions} */
function keysOf(viewer) {
  const { stage } = viewer;
  // With no slices to step through, the arrows go through the list.
  const step = (/** @type {number} */ steps) => (viewer.inSeries() ? viewer.stepSlice(steps) : viewer.stepEntry(steps));
  return {
    ...stepping(step),
    ArrowRight: () => step(1),
    ArrowLeft: () => step(-1),
    "Shift+ArrowRight": () => stage.pan(-PAN, 0),
    "Shift+ArrowLeft": () => stage.pan(PAN, 0),
    "Shift+ArrowDown": () => stage.pan(0, -PAN),
    "Shift+ArrowUp": () => stage.pan(0, PAN),
    n: () => viewer.stepFinding(1),
    p: () => viewer.stepFinding(-1),
    j: () => viewer.stepEntry(1),
    k: () => viewer.stepEntry(-1),
    "+": () => stage.zoom(1),
    "=": () => stage.zoom(1),
    "-": () => stage.zoom(-1),
    z: () => stage.zoomToBox(),
    0: () => stage.reset(),
    b: () => stage.toggle("boxes"),
    t: () => stage.toggle("truth"),
    l: () => stage.toggle("labels"),
    h: () => stage.toggle("heat"),
    w: () => stage.nextWindow(),
    "]": () => stage.nudge(stage.brightness, NUDGE),
    "[": () => stage.nudge(stage.brightness, -NUDGE),
    ".": () => stage.nudge(stage.contrast, NUDGE),
    ",": () => stage.nudge(stage.contrast, -NUDGE),
    "/": () => viewer.filters.search.focus(),
    "?": () => {
      const help = find("#keys", HTMLDetailsElement);
      help.open = !help.open;
      help.scrollIntoView({ block: "nearest" });
    },
  };
}

/** @param {Viewer} viewer @param {HTMLElement} scope Where keys are taken from. */
function bindKeys(viewer, scope) {
  const keys = keysOf(viewer);
  const inList = { ...keys, ...stepping((steps) => viewer.stepEntry(steps)), Enter: () => viewer.stage.area.focus() };
  const toList = () => viewer.worklist.box.focus();
  const inSearch = { Enter: toList, ArrowDown: toList };
  scope.addEventListener("keydown", (event) => {
    const { target, key } = event;
    const typedWithAltGr = event.getModifierState("AltGraph");
    if ((event.ctrlKey || event.metaKey || event.altKey) && !typedWithAltGr) return;
    const character = key.length === 1;
    /** @type {Actions} */
    let actions = keys;
    if (target === viewer.filters.search) actions = inSearch;
    else if (target === viewer.worklist.box) actions = inList;
    else if (!character && target instanceof Element && target.closest(OWN_ARROWS)) return;
    const action = actions[character ? key.toLowerCase() : (event.shiftKey ? "Shift+" : "") + key];
    if (!action) return;
    event.preventDefault();
    action();
  });
}

/** @param {Viewer} viewer @param {HTMLElement} scope In a longer page, the wheel scrolls it until this has the focus. */
function bindWheel(viewer, scope) {
  let turned = 0;
  const step = (/** @type {WheelEvent} */ event) => {
    event.preventDefault();
    const notch = event.deltaMode !== WheelEvent.DOM_DELTA_PIXEL;
    turned = notch ? WHEEL_STEP * event.deltaY : turned + event.deltaY;
    if (Math.abs(turned) < WHEEL_STEP) return;
    viewer.stepSlice(Math.sign(turned));
    turned = 0;
  };
  const engaged = () => scope.contains(document.activeElement);
  viewer.strip.element.addEventListener("wheel", (event) => engaged() && step(event), { passive: false });
  for (const pane of viewer.stage.panes) {
    const onWheel = (/** @type {WheelEvent} */ event) => {
      if (event.ctrlKey || event.metaKey || (engaged() && !viewer.inSeries())) pane.panzoom.zoomWithWheel(event);
      else if (engaged()) step(event);
    };
    pane.frame.addEventListener("wheel", onWheel, { passive: false });
  }
}

/** @param {Viewer} viewer */
function bindButtons(viewer) {
  const { stage } = viewer;
  /** @type {Actions} */
  const buttons = {
    "zoom-in": () => stage.zoom(1),
    "zoom-out": () => stage.zoom(-1),
    "zoom-box": () => stage.zoomToBox(),
    reset: () => stage.reset(),
    "next-slice": () => viewer.stepSlice(1),
    "previous-slice": () => viewer.stepSlice(-1),
    "next-finding": () => viewer.stepFinding(1),
    "previous-finding": () => viewer.stepFinding(-1),
    "next-entry": () => viewer.stepEntry(1),
    "previous-entry": () => viewer.stepEntry(-1),
  };
  for (const [id, action] of Object.entries(buttons)) find(`#${id}`, HTMLButtonElement).onclick = action;
  // A link to the place that the address already holds changes nothing, and so must be followed here.
  for (const link of document.querySelectorAll('a[href^="#list="]')) {
    link.addEventListener("click", () => viewer.reveal());
  }
}

/** @param {Viewer} viewer */
export function bindControls(viewer) {
  const scope = viewer.inReport ? viewer.root : document.body;
  bindKeys(viewer, scope);
  bindWheel(viewer, scope);
  bindButtons(viewer);
}
