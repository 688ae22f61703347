import { bindControls } from "viewer/controls.js";
import { find } from "viewer/dom.js";
import { fillGalleries } from "viewer/gallery.js";
import { Study } from "viewer/study.js";
import { Viewer } from "viewer/viewer.js";

/** @param {string} selector */
function read(selector) {
  return JSON.parse(find(selector, HTMLScriptElement).text);
}

/** @param {string} base64 Of gzipped JSON. */
async function unpack(base64) {
  const packed = await (await fetch(`data:application/gzip;base64,${base64}`)).blob();
  return new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const tables = read("#content");
/** @type {import("./content.d.ts").Content} */
const content = typeof tables === "string" ? await unpack(tables) : tables;
content.pictures.embedded = read("#embedded");

const viewer = new Viewer(new Study(content));
fillGalleries(viewer.study);
bindControls(viewer);
viewer.followAddress();
