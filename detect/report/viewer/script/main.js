import { bindControls } from "viewer/controls.js";
import { find } from "viewer/dom.js";
import { fillGalleries } from "viewer/gallery.js";
import { Study } from "viewer/study.js";
import { Viewer } from "viewer/viewer.js";

const viewer = new Viewer(new Study(JSON.parse(find("#content", HTMLScriptElement).text)));
fillGalleries(viewer.study);
bindControls(viewer);
viewer.followAddress();
