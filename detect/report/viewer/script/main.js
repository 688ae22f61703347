import { bindControls } from "viewer/controls.js";
import { find } from "viewer/dom.js";
import { Study } from "viewer/study.js";
import { Viewer } from "viewer/viewer.js";

const viewer = new Viewer(new Study(JSON.parse(find("#content", HTMLScriptElement).text)));
bindControls(viewer);
viewer.followAddress();
