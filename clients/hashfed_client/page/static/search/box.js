// The search box, for words, a file or both, with the options below it.

import { current } from "../parts/address.js";
import { chip } from "../parts/faces.js";
import { onFiles, readUpload } from "../parts/files.js";
import { filterBar } from "../parts/filters.js";
import { known, onKnown } from "../parts/known.js";
import { $, el, fill, setOptions } from "../shared/dom.js";
import { refine, searchFor } from "./query.js";

const box = $("#box"), scope = $("#scope");
const showFilters = filterBar($("#search-filters"), false, (where) => refine({ where }));
let refuse;

/** `show` is called with the message where what was given cannot be searched for. */
export const onRefusal = (show) => (refuse = show);

function showOptions(params) {
  const { status: { reads }, owners, classes } = known;
  const offer = (select, values, anyLabel) => {
    const chosen = params.get(select.name) ?? "";
    setOptions(select, chosen ? [...values, chosen] : values, anyLabel);
    select.value = chosen;
  };
  offer(scope.owner, owners.map((owner) => owner.name), "All");
  offer(scope.modality, owners.flatMap((owner) => owner.modalities).sort(), "All");
  offer(scope.as, Object.keys(reads.modalities), "Whichever fits");
  setOptions(scope.class, classes.map(({ name }) => name), "Add a class…");
  scope.match.parentElement.hidden = !reads.content || params.has("class");
  scope.as.parentElement.hidden = Object.keys(reads.modalities).length < 2 || !(params.has("file") || params.has("text"));
  scope.row.parentElement.hidden = !/\.(npy|npz|csv|tsv)$/i.test(params.get("file"));
}

export function showQuery(params) {
  const without = (changes) => () => {
    box.text.focus();
    refine(changes);
  };
  const classes = params.getAll("class"), [owner, , id] = params.getAll("like");
  fill($("#query-chips"),
    params.has("file") && chip(params.get("file"), without({ file: null, row: null, as: null })),
    params.has("item") && chip(`like your ${params.get("item")}`, without({ item: null, as: null })),
    owner && chip(`like ${owner}'s ${id}`, without({ like: null })),
    classes.map((name) => chip(name, without({ class: classes.filter((other) => other !== name) }))));
  box.text.value = params.get("text") ?? "";
  for (const name of ["match", "row", "most"]) scope[name].value = params.get(name) ?? "";
  scope.own.checked = params.has("own");
  showOptions(params);
  showFilters(params.getAll("where"));
}

onKnown(["status", "owners", "classes"], ({ status: { reads }, classes }) => {
  const words = reads.text ? "Describe it" : "Type a class";
  box.text.placeholder = reads.files ? `${words}, or drop a file` : words;
  Object.assign($("#attach"), { hidden: !reads.files, title: `Give ${reads.files}. It stays on this owner's machine.` });
  if (reads.text) box.text.removeAttribute("list");
  else box.text.setAttribute("list", "class-names");
  if ($("#class-names").options.length !== classes.length) fill($("#class-names"), classes.map(({ name }) => el("option", { value: name })));
  if (current().view === "search") showOptions(current().params);
});

/** For an owner that cannot read words, they are the names of classes. */
function classesIn(text) {
  const whole = known.classes.some(({ name }) => name.toLowerCase() === text.toLowerCase());
  return whole ? [text] : text.split(/[,;]/).map((name) => name.trim()).filter(Boolean);
}

box.onsubmit = (event) => {
  event.preventDefault();
  const text = box.text.value.trim(), { params } = current();
  if (text && !known.status.reads.text) searchFor({ class: classesIn(text) });
  else if (text && !params.has("file")) searchFor({ text, as: params.has("text") && params.get("as") });
  else refine({ text });
};

$("#attach").onclick = () => box.file.click();
onFiles("search", box.file, async (files) => {
  const { reads } = known.status;
  try {
    if (!reads.files) throw new Error("This owner cannot search by a file. Search by a class, or by one of your items.");
    if (files.length > 1) throw new Error(`You gave ${files.length} files, and a search takes one. Give them one at a time.`);
    const upload = await readUpload(files[0]);
    searchFor({ file: upload.name, text: reads.text && box.text.value.trim() }, upload);
  } catch (error) {
    refuse(error.message);
  }
});

scope.onsubmit = (event) => event.preventDefault();
scope.onchange = ({ target }) => {
  if (target.name !== "class") {
    // Words that were typed, but not yet searched for, would otherwise be lost.
    const typed = box.text.value;
    refine({ [target.name]: target.type === "checkbox" ? target.checked && "1" : target.value });
    box.text.value = typed;
  } else if (target.value) {
    const chosen = target.value;
    target.value = "";
    searchFor({ class: [...new Set([...current().params.getAll("class"), chosen])] });
  }
};
$("#more-options").onclick = ({ target }) => (target.ariaExpanded = target.ariaExpanded !== "true");
