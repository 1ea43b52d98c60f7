// Files that come into the page, and files that leave it.

import { el } from "../shared/dom.js";
import { current } from "./address.js";
import { known } from "./known.js";

/** The file as the API takes it. Rejects with an Error that can be shown. */
export function readUpload(file) {
  const most = known.status.reads.max_upload;
  return new Promise((resolve, reject) => {
    if (file.size > most) throw new Error(`${file.name} is over ${most / 1e6} MB. Give a smaller file.`);
    const reader = new FileReader();
    reader.onerror = () => reject(new Error(`The browser cannot read ${file.name}. Choose it again; a folder will not do.`));
    reader.onload = () => resolve({ name: file.name, content: reader.result.split(",").slice(1).pop() ?? "" });
    reader.readAsDataURL(file);
  });
}

/** Calls `take` with the files that are chosen in `input`, or dropped or pasted while `view` is shown. */
export function onFiles(view, input, take) {
  input.onchange = () => {
    const files = [...input.files];
    // Otherwise choosing the same file again, once it is corrected, would be no change.
    input.value = "";
    if (files.length) take(files);
  };
  for (const kind of ["drop", "paste"]) {
    addEventListener(kind, (event) => {
      const files = [...(event.dataTransfer ?? event.clipboardData).files];
      if (!files.length || !known.status || current().view !== view) return;
      event.preventDefault();
      take(files);
    });
  }
}

for (const kind of ["dragover", "dragleave", "drop"]) {
  addEventListener(kind, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", kind === "dragover");
  });
}

export function download(name, blob) {
  const link = el("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
